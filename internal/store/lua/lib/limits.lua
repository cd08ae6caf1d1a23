-- Limits belong to scopes. A scope is the row of the queue, a kind, a tenant or a debounce key:
--
--   limit     { concurrency, rate, per }, if a caller stored one
--   a         its active jobs
--   pending   starts that a lock was granted and has not yet confirmed
--   log       confirmed starts inside the window, as time, count, time, count...
--   parked    the views in which its jobs wait for room
--
-- A start is logged when the runner confirms it, which is after it happened, and counts as used until
-- then. So no window holds more starts than the rate, however long a reply or a goroutine is delayed.

local ONE_AT_A_TIME = { concurrency = 1 }

-- of returns the limit that applies to a scope. A stored one overrides one that the runner's code declares.
function limits.of(name)
  local declared = request.limits or NONE
  if string.sub(name, 1, 4) == 'key:' then
    return ONE_AT_A_TIME
  end
  local limit = rows.get(name).limit or declared[name]
  if not limit and string.sub(name, 1, 7) == 'tenant:' then
    return root.tenantLimit or declared['tenants']
  end
  return limit
end

function limits.startsInWindow(scope)
  local log, used, recent = scope.log or NONE, 0, {}
  for i = 1, #log, 2 do
    if log[i] + scope.window >= now then
      used = used + log[i + 1]
      append(recent, log[i])
      append(recent, log[i + 1])
    end
  end
  scope.log = used > 0 and recent or nil
  if not scope.log and not scope.pending then
    scope.window = nil
  end
  return used + (scope.pending or 0)
end

-- room returns how many jobs a scope may start now. If only time can make room, it also returns when.
function limits.room(name)
  local scope, limit = rows.get(name), limits.of(name) or NONE
  if scope.paused then
    return 0
  elseif scope.heldUntil and scope.heldUntil > now then
    return 0, scope.heldUntil
  end
  local room = limit.concurrency and max(limit.concurrency - (scope[ACTIVE] or 0), 0) or huge
  if limit.rate and room > 0 then
    scope.window = scope.window and limit.per
    room = min(room, limit.rate - limits.startsInWindow(scope))
    if room <= 0 then
      return 0, (scope.log and scope.log[1] or now) + scope.window + 1
    end
  end
  return room
end

-- spare returns how many jobs a scope lets an invocation claim ahead of its slots. Their starts are
-- confirmed late, which wastes a little of the rate, so they get only its first quarter.
function limits.spare(name)
  local limit = name and limits.of(name)
  return limit and limit.rate and floor(limit.rate / 4) - limits.startsInWindow(rows.get(name)) or huge
end

-- grant counts starts against a scope's rate, under the call that claimed them. It returns the rate's window, if any.
function limits.grant(name, count, lock)
  local limit = name and limits.of(name)
  if not (limit and limit.rate) then
    return nil
  end
  local scope = rows.get(name)
  scope.window = limit.per
  add(scope, 'pending', count)
  lock.starts = lock.starts or {}
  lock.starts[lock.call] = lock.starts[lock.call] or {}
  add(lock.starts[lock.call], name, count)
  return limit.per
end

local function logStarts(name, count)
  local scope = rows.get(name)
  local log = scope.log or {}
  -- Starts close together share an entry, at the later time, which keeps the log to about 100 entries.
  local slot = max(scope.window / 100, 1)
  if #log > 0 and floor(log[#log - 1] / slot) == floor(now / slot) then
    log[#log - 1], log[#log] = now, log[#log] + count
  else
    appendAll(log, { now, count })
  end
  scope.log = log
  limits.reconsider(name)
  add(scope, 'pending', -count)
end

-- confirm logs the starts that a lock was granted, by all calls or by those before the given one.
function limits.confirm(lock, before)
  local confirmed = {}
  for call, starts in pairs(lock.starts or NONE) do
    if call < (before or huge) then
      lock.starts[call] = nil
      for name, count in pairs(starts) do
        rows.want(name)
        add(confirmed, name, count)
      end
    end
  end
  for name, count in pairs(confirmed) do
    logStarts(name, count)
  end
end
