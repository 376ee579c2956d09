-- Tries each command that the cache uses on its keys, and leaves nothing behind.
-- KEYS: two names that are not in use.
-- Returns each command that failed, followed by its error.
local key, other = KEYS[1], KEYS[2]
local commands = {
  { 'SET', key, '', 'PX', 1000 }, { 'GET', key }, { 'MGET', key }, { 'GETRANGE', key, 0, 0 },
  { 'EXISTS', key }, { 'PTTL', key }, { 'RENAME', key, other }, { 'UNLINK', key, other },
  { 'HSET', key, '', '' }, { 'HGET', key, '' }, { 'HEXISTS', key, '' }, { 'PEXPIRE', key, 0 },
  { 'ZADD', other, 0, '' }, { 'ZRANGE', other, 0, 0 }, { 'ZCOUNT', other, 0, 0 },
  { 'ZPOPMIN', other }, { 'ZREMRANGEBYRANK', other, 0, -1 }, { 'UNLINK', key, other },
}
local failed = {}
for _, command in ipairs(commands) do
  local reply = redis.pcall(unpack(command))
  if type(reply) == 'table' and reply.err then
    failed[#failed + 1] = command[1]
    failed[#failed + 1] = reply.err
  end
end
return failed
