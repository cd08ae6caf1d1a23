-- The fleet is the invocations that hold a lock on this queue. This decides when to wake one more.

local rows = require 'rows'

local fleet = {}

-- A wake counts as on its way for this long. No other is sent meanwhile.
local WAKE_LIFE = 5000

function fleet.size()
  local size = 0
  for _, lease in pairs(rows.get('Locks')) do
    size = size + (lease.expires > now and 1 or 0)
  end
  return size
end

-- shut reports whether the queue, a kind or a tenant will let no job start while a woken invocation lingers.
function fleet.shut(name)
  local row = rows.get(name)
  return row.paused or max(row.heldUntil or 0, row.leftUntil or 0, rows.get('Rate:' .. name).opens or 0) > now + request.soon
end

-- wake reports whether the caller should start another invocation, and if so counts it as on its way.
-- hasWork() says whether that invocation could start a job.
function fleet.wake(hasWork)
  local onItsWay = (queue.wakingUntil or 0) > now and (queue.failedWakes or not request.unheard)
  if not request.fleet or onItsWay or fleet.size() >= request.fleet then
    return false
  end
  for _, lease in pairs(rows.get('Locks')) do
    if (lease.freeUntil or 0) > now then
      return false
    end
  end
  if fleet.shut('Queue') or not hasWork() then
    return false
  end
  queue.wakingUntil = now + WAKE_LIFE
  return true
end

return fleet
