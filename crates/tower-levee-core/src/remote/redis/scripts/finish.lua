-- Ends a load: if the fence holds, changes the entry, releases the lease and wakes its waiters.
-- KEYS: entry, lease.
-- ARGV: fence ('lease', 'stamp' or 'none'), its lease token or stamp, wake channel, wake message,
--       change ('set', 'unlink' or 'keep'), and for 'set' the value and its lifetime in ms.
-- Returns whether the fence held.
local fence, expected, change = ARGV[1], ARGV[2], ARGV[5]
if fence == 'lease' and redis.pcall('HGET', KEYS[2], 'holder') ~= expected then
  return 0
elseif fence == 'stamp' then
  local stamp = redis.pcall('GETRANGE', KEYS[1], 0, 8)
  if type(stamp) == 'string' and stamp ~= '' and stamp ~= expected then
    return 0
  end
end

if change == 'set' then
  redis.call('SET', KEYS[1], ARGV[6], 'PX', ARGV[7])
elseif change == 'unlink' then
  redis.call('UNLINK', KEYS[1])
end

if fence == 'lease' then
  local awaited = redis.call('HEXISTS', KEYS[2], 'awaited')
  redis.call('UNLINK', KEYS[2])
  if awaited == 1 then
    redis.call('PUBLISH', ARGV[3], ARGV[4])
  end
end
return 1
