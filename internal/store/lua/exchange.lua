-- Settles an invocation's finished jobs, does the upkeep that is due, claims more, and renews or ends its lock.
--
--   caller      the lock's token; `open` if the runner believes that the lock exists
--   lockFor     how long the lock lasts from now
--   settle      see lib/settle.lua; want, see lib/claim.lua; limits, those declared in the runner's code
--   unstarted   the first call of whose claim a job under a rate limit has yet to start, if any
--   learned     new run times by kind; progress and readings, from running handlers
--   arriving    this is the invocation's first exchange; woken, it is not a tick; fleet, the most invocations allowed at once
--   stay        keep the lock even with nothing held; linger, keep it for work that is due this soon
--   stopped     why the invocation ends, if the lock does; about, its id, budget and time used
--   schedules   the expression of each schedule to look at; keep, the retention rules
--   announces   the runner has a hook for cancelled jobs

-- How many lanes and priorities are looked at for the age of the oldest job that is left behind.
local PROBES = 20

local token, want = request.caller, request.want

local function learn(lock)
  for name in pairs(request.learned or NONE) do
    rows.want('kind:' .. name)
  end
  for name, times in pairs(request.learned or NONE) do
    local kind = rows.get('kind:' .. name)
    kind.expect, kind.typical = times.expect, times.typical
  end
  for _, mark in ipairs(request.readings or NONE) do
    local family = families.get(mark.seq)
    family.reading = family.id and mark.reading
  end
  lock.progress = request.progress
end

-- dueSchedules returns the schedules that Go must fire or set up, and when the next of the others is due.
local function dueSchedules()
  local due, first = {}, nil
  for name, spec in pairs(request.schedules or NONE) do
    local stored = rows.get('schedules')[name] or NONE
    if stored.spec == spec and stored.next > now then
      stored.checked, first = now, earliest(first, stored.next)
    else
      append(due, { name = name, spec = stored.spec, next = stored.next, checked = stored.checked, since = stored.since })
    end
  end
  return due, first
end

local function showClaimed(group)
  local shown, kind = pages.show(group), rows.get(group.route.kind)
  shown.lane, shown.cut, shown.solo, shown.rated = lanes.name(group), group.cut, group.solo, group.rated
  shown.expect, shown.typical = kind.expect, kind.typical
  return shown
end

local function claim(lock, held, reply)
  reply.groups, reply.cancel = {}, {}
  -- Every exchange reads all that the lock holds, so it takes few groups beyond its slots.
  want.groups = min(max(2 * CHUNK_GROUPS - #held, want.slots), CHUNK_GROUPS)
  for i, group in ipairs(lanes.claim(lock, want)) do
    reply.groups[i] = showClaimed(group)
    add(lock.about, 'claimed', group.count)
    append(held, group)
  end
  for _, group in ipairs(held) do
    if locks.unwanted(group) then
      append(reply.cancel, { seq = group.seq, count = group.count })
    end
  end
  reply.alone = lock.alone
end

local function firstExpiry()
  local first = nil
  for other, lease in pairs(root.locks) do
    first = earliest(first, other ~= token and lease.expires or nil)
  end
  return first
end

rows.want(locks.row(token))
rows.want(want.fresh and 'handlers')
rows.want(request.schedules and 'schedules')

return script.transition(function()
  local lock, reply = rows.get(locks.row(token)), {}
  if request.open and lock.call ~= request.call - 1 then
    -- Recovered by another invocation, or rolled back by a failover: none of this runner's writes count.
    return { lost = true, recovered = root.locks[token] and locks.recover(token) }
  end
  if request.arriving then
    fleet.arrive(want.kinds, request.about.budget, request.woken)
  end
  if request.open then
    fleet.renew(token, request.lockFor)
  end

  local held = locks.held(lock)
  lock.about = lock.about or { id = request.about.id, budget = request.about.budget, started = now - request.about.used }
  lock.about.seen, lock.call = now, request.call
  learn(lock)
  held, reply.overruled = locks.settle(lock, held, request.settle or NONE)
  lock.alone = #held > 0 and lock.alone or nil
  limits.confirm(lock, request.unstarted)
  reply.recovered = upkeep.revive()
  add(lock.about, 'recovered', reply.recovered)
  families.review()
  limits.reopen()

  reply.full = not request.open and request.fleet and fleet.size() >= request.fleet
  want.jobs = reply.full and 0 or want.jobs
  claim(lock, held, reply)
  upkeep.tidy(request.keep, request.announces)
  limits.reopen()

  local opens, scheduled
  reply.backlog, opens = lanes.outlook(want)
  reply.schedules, scheduled = dueSchedules()
  reply.more, reply.pending, reply.unannounced = reply.backlog ~= nil, upkeep.pending(), request.announces and root.unannounced
  reply.nextDue = earliest(earliest(root.first[DELAYED], root.first[timers.WORK]), opens)
  reply.nextSchedule, reply.nextExpiry = scheduled, firstExpiry()

  local soon = request.linger and (reply.pending or (earliest(reply.nextDue, scheduled) or huge) <= now + request.linger)
  reply.open = #held > 0 or (request.stay or soon) and not reply.full
  if reply.open then
    locks.hold(lock, held)
    fleet.renew(token, request.lockFor, want.slots > 0 and want.jobs > 0 and not reply.more)
  else
    lock.about.stopped = reply.more and request.stopped == 'idle' and 'deadline' or request.stopped
    locks.close(token)
    reply.waiting, reply.failed, reply.oldest = root[WAITING], root[FAILED], lanes.oldest(PROBES)
    reply.idle = not request.open and reply.recovered == 0
  end
  return reply
end)
