-- Ends a load: if the fence holds, changes the entry, releases the lease and wakes its waiters.
-- KEYS: entry, lease, body, and for a large value its upload.
-- ARGV: fence ('lease', 'stamp' or 'none'), its lease token or stamp, wake channel, wake message,
--       change ('set', 'unlink' or 'keep'), and for 'set' the value or stub and its lifetime in ms.
-- Returns 0 if the fence did not hold, and else 1. Without a channel, 2 if there are waiters to wake.
local fence, expected, change = ARGV[1], ARGV[2], ARGV[5]
local body, upload = KEYS[3], KEYS[4]

local function fence_holds()
  if fence == 'lease' then
    return redis.pcall('HGET', KEYS[2], 'holder') == expected
  end
  local stamp = fence == 'stamp' and redis.pcall('GETRANGE', KEYS[1], 0, 8)
  return type(stamp) ~= 'string' or stamp == '' or stamp == expected
end

if not fence_holds() then
  if upload then
    redis.call('UNLINK', upload)
  end
  return 0
end

if change == 'set' then
  redis.call('SET', KEYS[1], ARGV[6], 'PX', ARGV[7])
  redis.call('UNLINK', body)
  -- An upload that was evicted leaves a stub without a body, which is a miss.
  if upload and redis.call('PEXPIRE', upload, ARGV[7]) == 1 then
    redis.call('RENAME', upload, body)
  end
elseif change == 'unlink' then
  redis.call('UNLINK', KEYS[1], body)
end

if fence == 'lease' then
  local awaited = redis.call('HEXISTS', KEYS[2], 'awaited')
  redis.call('UNLINK', KEYS[2])
  if awaited == 1 and ARGV[3] == '' then
    return 2
  elseif awaited == 1 then
    redis.call('PUBLISH', ARGV[3], ARGV[4])
  end
end
return 1
