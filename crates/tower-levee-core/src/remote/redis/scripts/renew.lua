-- Extends the lease if it is still the caller's. KEYS: lease. ARGV: lease token, lease in ms.
if read_any_type('HGET', KEYS[1], 'holder') ~= ARGV[1] then
  return 0
end
return redis.call('PEXPIRE', KEYS[1], ARGV[2])
