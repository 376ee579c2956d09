-- Reads a key, and takes one of the wrong type for a missing one. Any other error ends the script.
local function read_any_type(...)
  local reply = redis.pcall(...)
  if type(reply) ~= 'table' or not reply.err then
    return reply
  elseif not string.find(reply.err, 'WRONGTYPE') then
    error(reply.err, 0)
  end
  return false
end
