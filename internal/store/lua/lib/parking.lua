-- Jobs whose tenant or debounce key has no room are parked outside their lane until it has.

local reopening = {}

-- tally counts a tenant's or key's active jobs. Whenever one of its jobs leaves, there may be room for another.
function limits.tally(name, state, n)
  if name then
    add(rows.get(name), ACTIVE, state == ACTIVE and n or 0)
    reopening[name] = reopening[name] or n < 0
  end
end

-- park sets aside a group whose tenant or key has no room, so that the jobs behind it can run.
function limits.park(group, name)
  local scope = rows.get(name)
  scope.parked = scope.parked or {}
  scope.parked[lanes.view(group.kind, lanes.class(group), name)] = true
  group.parked, reopening[name] = name, true
  groups.file(group)
end

function limits.reconsider(name)
  reopening[name] = true
  rows.want(name)
end

-- review looks at every scope that waits for a timer, a chunk at a time, once the tenants' default limit has changed.
function limits.review()
  local limit = root.tenantLimit or (request.limits or NONE).tenants
  local rule = limit and table.concat({ limit.concurrency or 0, limit.rate or 0, limit.per or 0 }, ' ')
  if rule ~= root.tenantRule then
    root.tenantRule, root.reviewed = rule, root.first[timers.WORK] and timers.WORK
  end
  if root.reviewed then
    local names
    names, root.reviewed = timers.waiting(timers.WORK, root.reviewed)
    for _, name in ipairs(names) do
      limits.reconsider(name)
    end
    upkeep.unfinished = upkeep.unfinished or root.reviewed ~= nil
  end
end

-- A script unparks one chunk in all. A scope gets a few groups at a time, and more as those are claimed.
local GROUPS_AT_A_TIME, effortLeft = 8, CHUNK_GROUPS

local function unpark(scope, room)
  for view in pairs(scope.parked) do
    local jobsLeft, groupsLeft = room, GROUPS_AT_A_TIME
    local function share() return groupsLeft > 0 and jobsLeft or 0 end
    local function release(group)
      group.parked, jobsLeft, groupsLeft = nil, jobsLeft - group.count, groupsLeft - 1
      groups.file(group)
    end
    scope.parked[view] = groups.drain(view, release, { expected = min(room, GROUPS_AT_A_TIME), share = share }) and true
    effortLeft = effortLeft - 1 - (GROUPS_AT_A_TIME - groupsLeft)
  end
  scope.parked = next(scope.parked) and scope.parked or nil
end

-- reopen puts parked jobs back in their lanes where there is room. A scope with parked jobs always
-- has an active job, a waiting one or a timer, and each of those brings it back here.
function limits.reopen()
  for name, due in pairs(reopening) do
    local scope = rows.get(name)
    if due and scope.parked then
      local room, opens = limits.room(name)
      if room > 0 and effortLeft > 0 then
        unpark(scope, room)
      elseif room > 0 or opens then
        timers.set(name, opens or now, timers.WORK)
      end
    end
    if due and scope.window and limits.startsInWindow(scope) > 0 then
      timers.set(name, now + scope.window + 1, timers.CHORE)
    end
  end
  reopening = {}
end
