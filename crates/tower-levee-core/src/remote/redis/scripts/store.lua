-- Takes an entry's tokens, and stores it at once if no purge has been announced that the caller has not heard.
-- Its own KEYS: the bus counter, then those of `take_tokens`.
-- Its own ARGV: the counter as heard, or '' to store nothing; the value with blanks for its tokens; its
-- lifetime in ms; then those of `take_tokens`.
-- Returns the tokens joined, the places of sets to prune, and then the counter if nothing was tried,
-- 0 if the fence did not hold, or what `release` gives.
local TOKENS_AT = 11
local heard, value, life = ARGV[5], ARGV[6], ARGV[7]

local tokens, to_prune, extend = take_tokens(5, 8)
local result = redis.call('GET', KEYS[4]) or ''
if result == heard and heard ~= '' then
  result = 0
  if fence_holds() then
    value = string.sub(value, 1, TOKENS_AT) .. tokens .. string.sub(value, TOKENS_AT + #tokens + 1)
    redis.call('SET', KEYS[1], value, 'PX', life)
    result = release(KEYS[3])
  end
end
extend()
return { tokens, to_prune, result }
