-- Unlinks the entries that still carry a purged token, and so spares those loaded since.
-- KEYS: entry and body of each. ARGV: the token, the last offset at which most entries have their
-- tokens, the last at which any has.
local token, head_end = ARGV[1], tonumber(ARGV[2])
local FIRST_TAG, TAG_AND_TOKEN = 11, 24

local function has_token(entry)
  local head = read_any_type('GETRANGE', entry, 0, head_end)
  if not head or #head < FIRST_TAG then
    return false
  end
  local tags = string.byte(head, 10) + 256 * string.byte(head, 11)
  if #head > head_end and FIRST_TAG + tags * TAG_AND_TOKEN > head_end then
    head = redis.call('GETRANGE', entry, 0, ARGV[3])
  end
  return string.find(head, token, 1, true)
end

for i = 1, #KEYS, 2 do
  if has_token(KEYS[i]) then
    redis.call('UNLINK', KEYS[i], KEYS[i + 1])
  end
end
return 0
