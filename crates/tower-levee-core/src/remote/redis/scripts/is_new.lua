-- Whether the namespace was empty when a release after 0.1.0 first came to it.
-- KEYS: the mark that says so, the namespace's token. ARGV: the mark's lifetime in ms.
if redis.call('EXISTS', KEYS[1]) == 1 then
  return 1
elseif redis.call('EXISTS', KEYS[2]) == 1 then
  return 0
end
redis.pcall('SET', KEYS[1], 1, 'PX', ARGV[1])
return 1
