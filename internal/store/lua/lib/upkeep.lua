-- The duties that a resident process would have, done a chunk at a time inside exchanges.
-- root.first holds a time no later than each view's first entry, so a duty that is not due costs no command.

function upkeep.notice(group)
  local view = groups.tombstoneView(group) or group.state
  if view ~= WAITING_CHILDREN then
    root.first[view] = earliest(root.first[view], group.at)
  end
end

-- drain works through a view by time, and sets upkeep.unfinished if a chunk was not enough.
local function drain(state, expected, share, act)
  local function due()
    return root.first[state] and share({ at = root.first[state], count = 1, size = 0, noted = 0 }) > 0
  end
  if due() then
    local left = groups.drain(groups.byTime(state, ''), act, { expected = expected, share = share })
    root.first[state] = left and left.at
    upkeep.unfinished = upkeep.unfinished or due()
  end
end

local function notAfter(time)
  return function(group) return group.at <= time and group.count or 0 end
end

-- revive makes jobs runnable: those of dead invocations, due ones, and those behind a timer.
-- It returns how many it recovered.
function upkeep.revive()
  local recovered, effort = 0, 0
  for token, lease in pairs(root.locks) do
    if lease.expires <= now and effort < CHUNK_GROUPS / 2 then
      local count, groupCount = locks.recover(token)
      recovered, effort = recovered + count, effort + 1 + groupCount + count / 20
    elseif lease.expires <= now then
      upkeep.unfinished = true
    end
  end
  if recovered > 0 then
    history.count('recovered', recovered)
  end
  root.first[DELAYED] = root[DELAYED] and root.first[DELAYED]
  drain(DELAYED, root[DELAYED], notAfter(now), actions.promote)
  timers.run(timers.WORK)
  limits.review()
  return recovered
end

local function trim(state, keep)
  local function excess(group)
    if group.at <= now - keep.age then
      return group.count
    end
    local bytes = keep.bytes and (root.completedBytes or 0) - keep.bytes or 0
    return max((root[state] or 0) - keep.count, ceil(bytes / max(group.size + group.noted, 1)))
  end
  drain(state, max((root[state] or 0) - keep.count, 24), excess, function(group)
    if state == FAILED then
      add(root.totals, 'dropped', group.count)
    end
    jobs.remove(group, group.named and group.at + TOMBSTONE_LIFE > now and TAKEN)
  end)
end

-- bury removes tombstones, except for ids that have since been used again.
function upkeep.bury(tombstones)
  local ids, places, dead = {}, {}, {}
  for _, group in ipairs(tombstones) do
    for _, id in ipairs(groups.ids(group)) do
      append(ids, id)
      append(places, records.place(group))
    end
  end
  for i, state in ipairs(#ids > 0 and records.read(STATES, ids) or NONE) do
    if state == places[i] then
      append(dead, ids[i])
    end
  end
  records.deleteStates(dead)
end

-- tidy applies retention and drops what has expired. Cancelled jobs stay until a runner that announces them has.
function upkeep.tidy(keep, announces)
  trim(COMPLETED, keep.completed)
  trim(FAILED, keep.failed)
  if not (announces and root.unannounced) then
    trim(CANCELLED, keep.failed)
  end
  local expired = {}
  for _, view in ipairs({ TAKEN, DELETED }) do
    drain(view, nil, notAfter(now - TOMBSTONE_LIFE), function(group) append(expired, group) end)
  end
  upkeep.bury(expired)
  timers.run(timers.CHORE)
end

-- pending reports whether another call would find more to do at once.
function upkeep.pending()
  return upkeep.unfinished or (earliest(root.first[timers.WORK], root.first[timers.CHORE]) or huge) <= now
end
