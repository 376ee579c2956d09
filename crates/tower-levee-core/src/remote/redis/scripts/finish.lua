-- Ends a load: if the fence holds, changes the entry and releases the lease.
-- Its own KEYS: for a large value, its upload.
-- Its own ARGV: change ('set', 'unlink' or 'keep'), and for 'set' the value or stub and its lifetime in ms.
-- Returns 0 if the fence did not hold, and else what `release` gives.
local change, body, upload = ARGV[5], KEYS[3], KEYS[4]

if not fence_holds() then
  if upload then
    redis.call('UNLINK', upload)
  end
  return 0
elseif change == 'keep' then
  return release()
elseif change == 'unlink' then
  return release(KEYS[1], body)
end

redis.call('SET', KEYS[1], ARGV[6], 'PX', ARGV[7])
local released = release(body)
-- An upload that was evicted leaves a stub without a body, which is a miss.
if upload and redis.call('PEXPIRE', upload, ARGV[7]) == 1 then
  redis.call('RENAME', upload, body)
end
return released
