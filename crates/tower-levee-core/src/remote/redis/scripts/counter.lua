-- The bus counter is "<epoch> <number>". It expires an hour after the fleet's last heartbeat.
local COUNTER_TTL = 3600000

-- The bus has to work while Redis is full. That refuses only the first write of a script, and never
-- a removal, so this removes an empty range from a sorted set. Returns the error, if there is one.
local function allow_writes(sorted_set)
  local reply = redis.pcall('ZREMRANGEBYRANK', sorted_set, 1, 0)
  return type(reply) == 'table' and reply.err
end

local function write_counter(key, epoch, number)
  redis.call('SET', key, string.format('%s %d', epoch, number), 'PX', COUNTER_TTL)
end

-- A counter that is missing or malformed starts `new_epoch`. A caller that is about to write it
-- need not have its life renewed.
local function read_counter(key, new_epoch, will_write)
  local text = read_any_type('GET', key)
  if text then
    local epoch, number = string.match(text, '^(%x+) (%d+)$')
    if epoch and #epoch == 16 and #number <= 15 then
      if not will_write and redis.call('PTTL', key) < COUNTER_TTL / 2 then
        -- A server that refuses writes can still be read.
        redis.pcall('PEXPIRE', key, COUNTER_TTL)
      end
      return epoch, tonumber(number)
    end
  end
  write_counter(key, new_epoch, 0)
  return new_epoch, 0
end
