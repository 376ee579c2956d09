-- Adds a piece to a large value that is being stored. What is never finished expires.
-- KEYS: upload. ARGV: the piece's field, its bytes, how long to wait for the next in ms.
redis.call('HSET', KEYS[1], ARGV[1], ARGV[2])
return redis.call('PEXPIRE', KEYS[1], ARGV[3])
