-- Returns recent invocations, those that hold a lock included, and the counts per minute.

local function unpacked(key, first)
  local entries = { first }
  for _, packed in ipairs(redis.call('LRANGE', key, 0, -1)) do
    append(entries, cmsgpack.unpack(packed))
  end
  return entries
end

return script.query(function()
  local invocations = unpacked(INVOCATIONS)
  for token, lock in pairs(locks.all()) do
    if root.locks[token].expires <= now then
      history.died(lock, locks.held(lock))
    end
    append(invocations, lock.about)
  end
  return { invocations = invocations, minutes = unpacked(MINUTES, root.minute) }
end)
