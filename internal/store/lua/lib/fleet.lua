-- The fleet is the invocations that hold a lock on this queue.

-- How long a wake counts as on its way, and how long an invocation's word that it has free slots holds.
local WAKE_LIFE, AWAKE_LIFE = 5000, 2000

function fleet.size()
  local size = 0
  for _, lease in pairs(root.locks) do
    size = size + (lease.expires > now and 1 or 0)
  end
  return size
end

function fleet.renew(token, duration, free)
  root.locks[token] = { expires = now + duration, freeUntil = free and now + min(duration, AWAKE_LIFE) or nil }
end

-- wake reports whether the caller should start another invocation, and if so counts it as on its way.
function fleet.wake(limit)
  if (root.wakingUntil or 0) > now or fleet.size() >= limit then
    return false
  end
  for _, lease in pairs(root.locks) do
    if (lease.freeUntil or 0) > now then
      return false
    end
  end
  root.wakingUntil = now + WAKE_LIFE
  return true
end

-- How long a kind is left to a runner with a longer budget after that runner was last seen.
local LONGER_BUDGET_LIFE = 5 * 60 * 1000

-- arrive is the heartbeat: it notes that an invocation came, which kinds it handles, and with what budget.
function fleet.arrive(kinds, budget, woken)
  local handlers = rows.get('handlers')
  root.seen, root.wakingUntil = now, nil
  if not woken then
    root.ticked = now
  end
  for kind in pairs(kinds) do
    local handler = handlers[kind] or {}
    if not fleet.hasLonger(kind, budget) then
      handler.budget, handler.budgetSeen = budget, now
    end
    handler.seen, handlers[kind] = now, handler
  end
end

function fleet.hasLonger(kind, budget)
  local handler = rows.get('handlers')[kind]
  return handler and handler.budget > 1.5 * budget and handler.budgetSeen + LONGER_BUDGET_LIFE > now
end
