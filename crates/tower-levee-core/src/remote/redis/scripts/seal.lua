-- Writes a seal, even while Redis is full. KEYS: seal. ARGV: its text, its life in ms.
return redis.call('SET', KEYS[1], ARGV[1], 'PX', ARGV[2])
