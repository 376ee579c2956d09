-- Unlinks the tokens of some tags and hands their sets to the sweep; then, if asked, announces.
-- KEYS: token, set and sweep list of each tag; then the counter, if there is an announcement.
-- ARGV: nothing, or new epoch, bus channel, sender and tags.
-- Returns, for each tag, the token that the entries to sweep carry, or nil.
local swept = {}
for i = 1, #KEYS - 2, 3 do
  local token = redis.pcall('GET', KEYS[i])
  redis.call('UNLINK', KEYS[i])
  if type(token) == 'string' and redis.call('EXISTS', KEYS[i + 1]) == 1 then
    redis.call('RENAME', KEYS[i + 1], KEYS[i + 2])
    swept[#swept + 1] = token
  else
    redis.call('UNLINK', KEYS[i + 1])
    swept[#swept + 1] = false
  end
end

if #ARGV > 0 then
  local counter = KEYS[#KEYS]
  local epoch, number = read_counter(counter, ARGV[1])
  write_counter(counter, epoch, number + 1)
  redis.call('PUBLISH', ARGV[2], string.format('%s %d ', epoch, number + 1) .. ARGV[3])
end
return swept
