-- Takes the lease, unless the entry has changed since the caller read it.
-- KEYS: entry, lease. ARGV: the stamp that the caller saw, lease token, lease in ms.
-- Returns 1 if taken, 0 if another holds it, 2 if the entry has changed.
local stamp = redis.pcall('GETRANGE', KEYS[1], 0, 8)
if type(stamp) == 'string' and stamp ~= '' and stamp ~= ARGV[1] then
  return 2
end

local NO_KEY = -2
local left = redis.call('PTTL', KEYS[2])
-- A full Redis refuses only the first write of a script, so unlink nothing without need.
if left ~= NO_KEY then
  -- After a failover to a server whose clock is behind, a lease can have more time left than it was
  -- given. Like anything else under its name, that is no lease.
  local length = tonumber(redis.pcall('HGET', KEYS[2], 'length'))
  if length and left >= 0 and left <= length then
    -- Only a lease that somebody waits for ends with a message.
    redis.call('HSET', KEYS[2], 'awaited', 1)
    return 0
  end
  redis.call('UNLINK', KEYS[2])
end
redis.call('HSET', KEYS[2], 'holder', ARGV[2], 'length', ARGV[3])
redis.call('PEXPIRE', KEYS[2], ARGV[3])
return 1
