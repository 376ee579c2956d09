-- The scripts run inside Redis. Some files are put before others, which use what they define.
std = "lua51"
read_globals = { "redis", "KEYS", "ARGV" }

local defined_in = {
  tokens = { "take_tokens" },
  ending = { "fence_holds", "release" },
  counter = { "COUNTER_TTL", "allow_writes", "read_counter", "write_counter" },
  register = { "UNKNOWN", "list_members", "read_time", "set_end" },
  members = {
    "account_for_all", "channel_of", "is_on_this_node", "keep", "micros", "now", "open_register",
    "own_name", "position", "receivers", "register",
  },
}
local put_before = {
  tokens = {},
  ending = {},
  take_tokens = { "tokens" },
  finish = { "ending" },
  store = { "tokens", "ending" },
  counter = {},
  register = {},
  members = { "counter", "register" },
  purge = { "counter", "register" },
  heartbeat = { "counter", "register", "members" },
  roll_call = { "counter", "register", "members" },
}

for script, earlier in pairs(put_before) do
  local options = { read_globals = {}, ignore = {} }
  for _, file in ipairs(earlier) do
    for _, name in ipairs(defined_in[file]) do
      table.insert(options.read_globals, name)
    end
  end
  for _, name in ipairs(defined_in[script] or {}) do
    table.insert(options.ignore, "211/" .. name)
  end
  files["**/" .. script .. ".lua"] = options
end
