-- MGET with a bound on its reply. A value that does not fit comes as a stub: see stub.rs.
-- KEYS: any. ARGV: the most bytes in all, the most for one value, the length of a piece.
local room, largest, piece = tonumber(ARGV[1]), tonumber(ARGV[2]), tonumber(ARGV[3])
-- No tag's tokens are longer than this.
local ALWAYS_FITS = 264

-- Rounded up to whole pieces, since the ACL need not allow STRLEN.
local function length_of(key)
  local length = piece
  while redis.call('GETRANGE', key, length, length) ~= '' do
    length = length + piece
  end
  return length
end

local values = {}
for i, key in ipairs(KEYS) do
  local head = read_any_type('GETRANGE', key, 0, largest)
  if not head or head == '' then
    values[i] = false
  elseif #head <= ALWAYS_FITS or #head <= math.min(room, largest) then
    values[i], room = head, room - #head
  else
    local length = #head <= largest and #head or length_of(key)
    values[i] = string.sub(head, 1, 9) .. '\254\255' .. string.format('%08x', length)
  end
end
return values
