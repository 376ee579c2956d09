-- Drops expired members from a tag's set. Returns how many.
-- KEYS: set. ARGV: the most to drop, then members to take for expired.
for i = 2, #ARGV do
  redis.call('ZADD', KEYS[1], 'XX', 0, ARGV[i])
end

local time = redis.call('TIME')
local now = string.format('%d', time[1] * 1000 + math.floor(time[2] / 1000))
local count = math.min(redis.call('ZCOUNT', KEYS[1], '-inf', now), tonumber(ARGV[1]))
if count > 0 then
  redis.call('ZREMRANGEBYRANK', KEYS[1], 0, count - 1)
end
return count
