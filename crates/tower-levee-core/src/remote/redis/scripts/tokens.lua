-- Reads or creates the tokens of an entry's tags, and lists the entry in their sets.
-- KEYS: token and set of each tag.
-- ARGV: lifetime in ms, entry key, then for each tag a new token and whether it has a set.
-- Returns, for each tag, its token and whether its set has members that have expired.
local life, entry = tonumber(ARGV[1]), ARGV[2]
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

local function outlive(key)
  if redis.call('PTTL', key) < life then
    redis.call('PEXPIRE', key, ARGV[1])
  end
end

local function enlist(set)
  local expiry = string.format('%d', now + life)
  if type(redis.pcall('ZCOUNT', set, 0, 0)) == 'table' then
    -- It is of another type.
    redis.call('UNLINK', set)
  end
  redis.call('ZADD', set, expiry, entry)
  outlive(set)
  return tonumber(redis.call('ZRANGE', set, 0, 0, 'WITHSCORES')[2]) <= now
end

local result = {}
for i = 1, #KEYS, 2 do
  -- The current token is followed by those that soft purges have ended, and may be all zeros.
  local tokens, token = redis.pcall('GET', KEYS[i]), ARGV[i + 2]
  if type(tokens) ~= 'string' or #tokens % 16 ~= 8 then
    redis.call('SET', KEYS[i], token, 'PX', ARGV[1])
  else
    if string.sub(tokens, 1, 8) == string.rep('\0', 8) then
      redis.call('SET', KEYS[i], token .. string.sub(tokens, 9), 'KEEPTTL')
    else
      token = string.sub(tokens, 1, 8)
    end
    outlive(KEYS[i])
  end
  result[i] = token
  result[i + 1] = ARGV[i + 3] == '1' and enlist(KEYS[i + 1]) and 1 or 0
end
return result
