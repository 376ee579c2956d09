-- Merges settings into the switches, a sorted set in which the greater score of a name holds.
-- KEYS: switches. ARGV: its life in ms, how many it keeps, then each setting and its name.
if type(redis.pcall('ZREMRANGEBYRANK', KEYS[1], 1, 0)) == 'table' then
  -- It is of another type. Either removal also lets a full server take the writes below.
  redis.call('UNLINK', KEYS[1])
end
redis.call('ZADD', KEYS[1], 'GT', unpack(ARGV, 3))
redis.call('ZREMRANGEBYRANK', KEYS[1], 0, -ARGV[2] - 1)
return redis.call('PEXPIRE', KEYS[1], ARGV[1])
