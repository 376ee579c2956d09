-- Writes a seal. KEYS: seal. ARGV: its text, its life in ms.
-- A full Redis refuses only the first write of a script, and never an UNLINK.
redis.call('UNLINK', KEYS[1])
return redis.call('SET', KEYS[1], ARGV[1], 'PX', ARGV[2])
