-- Reads the bus counter and the time, and sends an echo to the instance that asks.
-- KEYS: counter. ARGV: new epoch, echo channel, nonce.
local epoch, number = read_counter(KEYS[1], ARGV[1])
local position = string.format('%s %d', epoch, number)
redis.call('PUBLISH', ARGV[2], position .. ' ' .. ARGV[3])
local time = redis.call('TIME')
return { position, time[1] * 1000000 + time[2] }
