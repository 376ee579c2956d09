-- Checks that the server is new enough, and tries whether a script can publish to any channel.
-- KEYS: log. ARGV: the start of channels in any slot, how many to try, a channel in the log's slot.
-- Returns 1 if channels must be in the slot of the script's keys.
local range = redis.pcall('ZRANGE', KEYS[1], 0, 0, 'BYSCORE')
if range.err and string.find(range.err, 'syntax') then
  return redis.error_reply('TOOOLD the server lacks commands of Redis 6.2')
end

for i = 1, tonumber(ARGV[2]) do
  if type(redis.pcall('PUBLISH', ARGV[1] .. i, '')) == 'table' then
    -- If this fails too, the cause is another one, such as an ACL.
    redis.call('PUBLISH', ARGV[3], '')
    return 1
  end
end
return 0
