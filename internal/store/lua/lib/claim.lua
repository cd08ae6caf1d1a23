-- The second half of an exchange: choosing jobs. `want` says what the runner can take:
--
--   kinds, closed   the timeout of each kind that it handles; lanes that it wants no more of
--   left, fresh     its time left; whether it has just begun, when it tries anything
--   slots           jobs that it can start at once
--   ahead, quick    microseconds of work that it may hold besides, of kinds that take no longer than `quick`
--   jobs, bytes     the most that it takes in all; groups, the same for groups, which the exchange sets
--   suspects        'first' or 'last' if it is empty-handed and can run a suspect alone

local function fits(lane, want)
  local needs = lane.class ~= CUT_OFF and lane.kindRow.expect or want.kinds[lane.kind]
  return needs <= want.left or want.fresh and not fleet.hasLonger(lane.kind, request.about.budget)
end

-- advance looks at a lane's next group, and forgets the lane if there is none.
local function advance(lane, wanted)
  lane.group = lane.read(wanted)
  if lane.group then
    lanes.setHead(lane.head, lane.group)
  else
    lane.done, root.heads[lane.name] = true, nil
  end
end

-- capacity returns how many of a group's jobs the runner can take. Jobs that need a full allowance are never taken ahead.
local function capacity(lane, group, want)
  local typical, ahead = lane.kindRow.typical, 0
  if typical and typical <= want.quick and lane.class == NORMAL and group.count > want.slots then
    ahead = min(floor(want.ahead / typical), limits.spare('queue'), limits.spare(lane.scope), limits.spare(group.route.tenant))
  end
  return min(want.slots + max(ahead, 0), want.jobs, ceil(want.bytes / (group.size + group.noted + 1)))
end

local function activate(lane, group, count, lock, want)
  lanes.served(group, group.count - count)
  group = groups.take(group, group.seq, count)
  jobs.move(group, ACTIVE, group.at)
  for _, scope in ipairs({ 'queue', lane.scope, group.route.tenant }) do
    local window = limits.grant(scope, count, lock)
    if window then
      group.rated = earliest(group.rated, window)
    end
  end
  want.ahead = want.ahead - max(count - want.slots, 0) * (lane.kindRow.typical or 0)
  want.slots, want.jobs = max(want.slots - count, 0), want.jobs - count
  want.bytes = want.bytes - count * (group.size + group.noted)
  return group
end

-- step deals with a lane's first group: claims from it, parks it, or finds the lane blocked.
-- It returns whether the runner can take more, and what it claimed.
local function step(lane, lock, want)
  local group = lane.group
  local count = min(group.count, capacity(lane, group, want), (limits.room('queue')))
  if count <= 0 then
    return false
  end
  count = min(count, (limits.room(lane.scope)))
  if count == 0 then
    lane.done = true
    return true
  end
  local blocker = nil
  for _, scope in pairs({ group.route.tenant, not group.family and group.keyRow or nil }) do
    local room = limits.room(scope)
    count, blocker = min(count, room), room == 0 and scope or blocker
  end
  lane.group = nil
  if count > 0 and count < group.count then
    lane.read = nil -- the rest is filed again, and may be next
  elseif lane.fetched() then
    advance(lane, 1)
  end
  if blocker then
    limits.park(groups.take(group, group.seq, group.count), blocker)
    return true
  end
  return true, activate(lane, group, count, lock, want)
end

-- fetch reads on in a lane, about as far as the lane's share of what the runner can take.
-- It returns false if the runner can take nothing.
local function fetch(lane, want, laneCount)
  local wanted = min(want.jobs, want.slots + max(want.ahead, 0) / (lane.kindRow.typical or huge))
  if wanted < 1 then
    return false
  elseif not lane.read then
    lane.read, lane.fetched = groups.reader(lanes.view(lane.kind, lane.class))
  end
  advance(lane, ceil(laneCount == 1 and wanted or min(wanted, want.groups) / laneCount))
  return true
end

local function claimFrom(candidates, lock, want)
  local claimed, takesTurns = {}, lanes.contested(candidates)
  for _ = 1, CHUNK_GROUPS + 2 * #candidates do
    local lane, goesOn, group = want.jobs > 0 and #claimed < want.groups and lanes.best(candidates), false, nil
    if lane and lane.group then
      goesOn, group = step(lane, lock, want)
    elseif lane then
      goesOn = fetch(lane, want, #candidates)
    end
    if not goesOn then
      return claimed
    elseif group then
      append(claimed, group)
      takesTurns = takesTurns or lane.head.tenant ~= group.tenant
      if takesTurns then
        lanes.markServed(lane, group.tenant)
      end
    end
  end
  upkeep.unfinished = true
  return claimed
end

function lanes.claim(lock, want)
  local ordinary, suspects = {}, {}
  for _, lane in ipairs(want.jobs > 0 and lanes.open(want) or NONE) do
    if not (want.closed or NONE)[lane.name] and fits(lane, want) then
      append(lane.class == SUSPECT and suspects or ordinary, lane)
    end
  end
  local suspectsFirst = want.suspects == 'first' and #suspects > 0
  local claimed = suspectsFirst and NONE or claimFrom(ordinary, lock, want)
  if #claimed > 0 or #suspects == 0 or not want.suspects then
    return claimed
  end
  want.jobs = 1
  claimed = claimFrom(suspects, lock, want)
  if #claimed > 0 then
    lock.alone = true
  elseif suspectsFirst then
    upkeep.unfinished = true -- the ordinary lanes have yet to be tried
  end
  return claimed
end
