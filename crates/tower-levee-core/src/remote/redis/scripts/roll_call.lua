-- Reminds members to acknowledge, and cuts short the membership of those without a subscription.
-- Its own ARGV: what is left to them in ms, then the id of each member to call.
-- Returns the counter, the time and the members.
local call = 'call ' .. position .. ' ' .. string.sub(own_name, 1, 16)
open_register()
account_for_all(call)

local called = {}
for i = 7, #ARGV do
  called[ARGV[i]] = true
end
-- Some proxies report no receivers at all. Then nobody is known to be gone.
local can_count = receivers(channel_of(own_name), '') > 0
local listed = list_members(register, now)
for i = 1, #listed, 2 do
  local name, soon = listed[i], now + ARGV[6]
  if called[string.sub(name, 1, 16)] then
    local is_gone = receivers(channel_of(name), call) == 0 and can_count and is_on_this_node(name)
    if is_gone and tonumber(listed[i + 1]) > soon then
      set_end(register, name, soon)
    end
  end
end
return { position, micros, list_members(register, now) }
