-- How much room the queue, a kind, a tenant or a key has. A stored limit overrides one in request.limits,
-- which has those that the runner's code declares, by the name of the row.
--
-- A rate is a sliding window over starts, which the row 'Rate:' .. name counts by time. A claim leases a start: the
-- runner must start the job within the lease or hand it back, and the start is counted at the lease's end.
-- So no window holds more starts than the rate, however long a reply or a goroutine is delayed.

local rows = require 'rows'
local timers = require 'timers'

local limits, measured = {}, {}

local declared, want = request.limits or NONE, request.want

function limits.eachTenant()
  return queue.eachTenant or declared.Tenants
end

-- onTenants reports whether a claim has to look at its jobs' tenants at all.
function limits.onTenants()
  return limits.eachTenant() or queue.ruledTenants or queue[TENANT_PARKED]
end

function limits.want(name)
  rows.want(name)
  rows.want(name and 'Rate:' .. name)
end

local function measureRate(scope, name, limit)
  local rate, used, oldest = rows.get('Rate:' .. name), 0, huge
  for at, count in pairs(rate.starts or NONE) do
    if at + limit.per < now then
      rate.starts[at] = nil
    else
      used, oldest = used + count, min(oldest, at)
    end
  end
  scope.rate, scope.per, scope.oldest = 'Rate:' .. name, limit.per, oldest
  -- Jobs that are claimed ahead need a long lease, which wastes some of the rate. They get only its first tenth.
  scope.starts, scope.ahead = limit.rate - used, floor(limit.rate / 10) - used
  scope.room = min(scope.room, scope.starts)
  rate.opens = scope.starts <= 0 and oldest + limit.per + 1 or nil
  scope.opens = rate.opens
end

-- of returns a scope's `room`, how much of it may be claimed `ahead`, and if only time can make more, when it `opens`.
function limits.of(name)
  if not measured[name] then
    local row = rows.get(name)
    local limit = row.limit or declared[name] or sub(name, 1, 7) == 'Tenant:' and limits.eachTenant() or NONE
    local room = limit.concurrency and limit.concurrency - (row[ACTIVE] or 0) or huge
    local scope = { room = room, ahead = huge, counts = limit.concurrency }
    if row.paused or (row.heldUntil or 0) > now then
      scope.room, scope.opens = 0, not row.paused and row.heldUntil or nil
    elseif limit.rate then
      measureRate(scope, name, limit)
    end
    measured[name] = scope
  end
  return measured[name]
end

-- spend counts claimed jobs against a scope. Under a rate, it returns within how many milliseconds they must start.
function limits.spend(scope, count, ahead)
  scope.room = scope.room - count
  if not scope.rate or count == 0 then
    return nil
  end
  local lease = max(ahead and want.aheadLease or want.lease, min(floor(scope.per / 100), 1000))
  -- Starts close together share an entry, which keeps the row to about 200 of them.
  local step, rate = max(floor(scope.per / 200), 1), rows.get(scope.rate)
  local at = ceil((now + lease) / step) * step
  rate.starts = rate.starts or {}
  add(rate.starts, at, count)
  timers.expire(scope.rate, max(rate.expires or 0, at + scope.per + 1))
  scope.starts, scope.ahead, scope.oldest = scope.starts - count, scope.ahead - count, min(scope.oldest, at)
  if scope.starts <= 0 then
    scope.opens = scope.oldest + scope.per + 1
    rate.opens = scope.opens
  end
  return lease
end

return limits
