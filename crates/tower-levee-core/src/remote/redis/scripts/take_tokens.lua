-- KEYS and ARGV: as for `take_tokens`. Returns the tokens joined, and the places of sets to prune.
local tokens, to_prune, extend = take_tokens(1, 1)
extend()
return { tokens, to_prune }
