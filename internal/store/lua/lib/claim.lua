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

-- openLanes returns the lanes that the runner handles and that no pause or limit blocks,
-- and when the first blocked one opens.
local function openLanes(want)
  local handled, open, opens = {}, {}, nil
  for name, head in pairs(root.heads) do
    local kind = string.sub(name, 1, -3)
    if want.kinds[kind] then
      append(handled, { name = name, kind = kind, class = string.sub(name, -1), head = head, scope = 'kind:' .. kind })
      rows.want('kind:' .. kind)
    end
  end
  for _, lane in ipairs(handled) do
    local room, at = limits.room('queue')
    if room > 0 then
      room, at = limits.room(lane.scope)
    end
    lane.kindRow, opens = rows.get(lane.scope), earliest(opens, at)
    if room > 0 then
      append(open, lane)
    end
  end
  return open, opens
end

-- best picks among lanes by priority, then by whose tenant was served longest ago, then by age.
local function best(candidates)
  local chosen, priority, served, seq = nil, -huge, nil, nil
  for i = 1, #candidates do
    local head = candidates[i].head
    if (head.priority > priority or head.priority == priority and (head.served < served or head.served == served and head.seq < seq))
        and not candidates[i].done then
      chosen, priority, served, seq = candidates[i], head.priority, head.served, head.seq
    end
  end
  return chosen
end

-- markServed sends a tenant to the back, in all lanes that it heads. With one tenant there is no back.
local function markServed(lane, tenant, candidates)
  if not candidates.mixed and lane.head.tenant == tenant then
    return
  end
  candidates.mixed = true
  add(root, 'served', 1)
  for _, head in pairs(root.heads) do
    if head == lane.head or head.tenant == tenant then
      head.served = root.served
    end
  end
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
-- It returns false if the runner can take no more.
local function step(lane, lock, want, claimed)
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
  for _, scope in pairs({ group.route.tenant, group.keyRow }) do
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
  else
    append(claimed, activate(lane, group, count, lock, want))
  end
  return true
end

local function claimFrom(candidates, lock, want)
  local claimed = {}
  for _, lane in ipairs(candidates) do
    candidates.mixed = candidates.mixed or lane.head.tenant ~= candidates[1].head.tenant or lane.head.served ~= candidates[1].head.served
  end
  for _ = 1, CHUNK_GROUPS + 2 * #candidates do
    if #claimed >= want.groups then
      return claimed
    end
    local lane = want.jobs > 0 and (want.slots > 0 or want.ahead > 0) and best(candidates)
    if not lane then
      return claimed
    elseif lane.group then
      local before = #claimed
      if not step(lane, lock, want, claimed) then
        return claimed
      elseif #claimed > before then
        markServed(lane, claimed[#claimed].tenant, candidates)
      end
    else
      local wanted = min(want.jobs, want.slots + max(want.ahead, 0) / (lane.kindRow.typical or huge))
      if wanted < 1 then
        return claimed
      elseif not lane.read then
        lane.read, lane.fetched = groups.reader(lanes.view(lane.kind, lane.class))
      end
      advance(lane, ceil(min(wanted, #candidates > 1 and want.groups or huge) / #candidates))
    end
  end
  upkeep.unfinished = true
  return claimed
end

function lanes.claim(lock, want)
  local ordinary, suspects = {}, {}
  for _, lane in ipairs(want.jobs > 0 and openLanes(want) or NONE) do
    if not (want.closed or NONE)[lane.name] and fits(lane, want) then
      append(lane.class == SUSPECT and suspects or ordinary, lane)
    end
  end
  local claimed = want.suspects == 'first' and #suspects > 0 and NONE or claimFrom(ordinary, lock, want)
  if #claimed == 0 and want.suspects and #suspects > 0 then
    want.jobs = 1
    claimed = claimFrom(suspects, lock, want)
    lock.alone, upkeep.unfinished = #claimed > 0 or nil, upkeep.unfinished or #claimed == 0 and want.suspects == 'first'
  end
  return claimed
end

-- outlook returns about how many milliseconds of runnable work are left for a runner with these kinds
-- (nil if none), and when a blocked lane opens. A kind that has never been timed counts as a second a job.
function lanes.outlook(want)
  local open, opens = openLanes(want)
  local backlog = nil
  for _, lane in ipairs(open) do
    local waiting = lane.class == NORMAL and lane.kindRow[WAITING] or 0
    backlog = (backlog or 0) + ceil(waiting * (lane.kindRow.typical or 1000000) / 1000)
  end
  return backlog, opens
end
