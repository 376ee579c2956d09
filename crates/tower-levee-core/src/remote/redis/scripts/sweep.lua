-- Unlinks the entries that still carry a purged token, and so spares those loaded since.
-- KEYS: entries. ARGV: the token, the last offset at which an entry can have it.
for _, key in ipairs(KEYS) do
  local head = redis.pcall('GETRANGE', key, 0, ARGV[2])
  if type(head) == 'string' and string.find(head, ARGV[1], 1, true) then
    redis.call('UNLINK', key)
  end
end
return 0
