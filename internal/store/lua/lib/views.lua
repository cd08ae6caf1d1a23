-- Where groups stand in the index. A member is a sort key, the packed group, and the key's length.
-- Active groups are in no view: their lock holds them.

-- byTime is the view of one kind's jobs in a state, or of all kinds if kind is ''.
-- For waiting jobs it is the prefix of their lanes.
function groups.byTime(state, kind)
  if state == WAITING and kind == '' then
    return WAITING
  end
  return state .. kind .. '\0'
end

-- tombstoneView returns the state under which a tombstone is filed, or nil for any other group.
-- Those of the outbox stand apart, so that emptying a queue leaves them.
function groups.tombstoneView(group)
  if group.state == TAKEN or group.state == DELETED then
    return group.outbox and DELETED or TAKEN
  end
end

-- byParent is the view of a parent's 'live', 'ended' or 'failed' children.
function groups.byParent(parent, which)
  return 'p' .. sortable(parent) .. string.sub(which, 1, 1)
end

-- position returns a group's own view, and its sort key within it.
local function position(group)
  if group.state == WAITING then
    return lanes.view(group.kind, lanes.class(group), group.parked),
      struct.pack('>I4I6I6', 2147483647 - group.priority, group.at, group.seq)
  end
  return groups.byTime(group.state, group.kind), struct.pack('>I6I6', group.at, group.seq)
end

local function setMember(view, order, group, present)
  index.set(view, order .. group.packed .. struct.pack('>I2', #view + #order), present)
end

local function setMembers(group, present)
  local state, view, order = group.state, position(group)
  local tombstones = groups.tombstoneView(group)
  if tombstones then
    return setMember(groups.byTime(tombstones, ''), order, group, present)
  end
  if state == WAITING then
    setMember(view, order, group, present)
    index.touch(WAITING)
  elseif not group.retired then
    setMember(view, order, group, present)
    setMember(groups.byTime(state, ''), order, group, present)
  end
  if group.key and not group.family and (state == WAITING or state == DELAYED) then
    -- A debounce key's row holds a copy of the job that the next one replaces.
    local key = rows.get(group.keyRow)
    key.waiting = present and group.packed or key.waiting ~= group.packed and key.waiting or nil
  end
  if group.parent then
    setMember(groups.byParent(group.parent, ENDED[state] and 'ended' or 'live'), sortable(group.seq), group, present)
    if state == FAILED or state == CANCELLED then
      setMember(groups.byParent(group.parent, 'failed'), sortable(group.seq), group, present)
    end
  end
end

-- file puts a group into all of its views.
function groups.file(group)
  group.packed = groups.pack(group)
  setMembers(group, true)
  if group.state == WAITING then
    lanes.notice(group)
  elseif not group.retired then
    upkeep.notice(group)
  end
end

-- take removes jobs from a filed group and returns them. The caller must move, file or remove them.
function groups.take(group, from, count)
  setMembers(group, false)
  root.tail = root.tail ~= group.packed and root.tail or nil
  return groups.split(group, from, from + count, groups.file)
end

local function fromMember(member)
  local length = struct.unpack('>I2', member, #member - 1)
  local group = groups.unpack(string.sub(member, length + 1, -3))
  group.sortKey = string.sub(member, 1, length)
  return group
end

-- locate returns the filed group that holds the job which `like` describes, if there is one.
function groups.locate(like)
  local view, order = position(like)
  -- No packed group starts with the byte 255, so this is just past a group that starts at the job.
  local member = index.range(view, view .. order .. '\255', 1, true)[1]
  local group = member and fromMember(member)
  if group and groups.holds(group, like.seq) then
    return group
  end
end

-- reader returns two functions. read(wanted) gives the view's next group, and fetches about
-- enough groups for that many jobs when it must. fetched() tells whether read can answer without Redis.
function groups.reader(view, from, backwards)
  local page, used, ended, jobsPerGroup = NONE, 0, false, nil
  local function fetched()
    return used < #page or ended
  end
  local function read(wanted)
    if not fetched() then
      local limit = jobsPerGroup and min(ceil(wanted / jobsPerGroup), CHUNK_GROUPS) or min(wanted, 24)
      local members, total = index.range(view, from, limit + 1, backwards), 0
      page, used, ended, from = {}, 0, #members <= limit, members[#members]
      for i, member in ipairs(members) do
        page[i] = fromMember(member)
        total = total + page[i].count
      end
      jobsPerGroup = total / max(#page, 1)
    end
    used = used + 1
    return page[used]
  end
  return read, fetched
end

-- drain takes one chunk of jobs off the front of a view and hands them to act.
-- It returns a group that is no later than the first one left, or nil if the view is now empty.
--   share(group)  how many of that group's jobs to take; none ends the drain
--   expected      about how many jobs that will be in all
--   from          a sort key to start after
function groups.drain(view, act, options)
  local read, left, group = groups.reader(view, options.from), CHUNK_JOBS, nil
  local expected = min(options.expected or left, left)
  for _ = 1, CHUNK_GROUPS do
    group = read(max(expected, 1))
    if not group then
      return nil
    end
    local effort = 1 + group.size / 16384 + group.noted / 2048
    local count = min(group.count, ceil(left / effort), options.share and options.share(group) or huge)
    if count <= 0 then
      return group
    end
    local whole, at = count == group.count, group.at
    act(groups.take(group, group.seq, count))
    left, expected = left - count * effort, expected - count
    group = { at = at }
    if not whole then
      break
    end
  end
  return group
end
