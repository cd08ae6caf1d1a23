-- The life of a group: added, moved from state to state, removed. Every count is kept here.

local function addLive(name, n)
  local row = rows.get(name)
  row.live = (row.live or 0) + n
end

-- tally counts a group into (+1) or out of (-1) its present state.
local function tally(group, sign)
  if group.retired then
    return
  end
  local state, route, n = group.state, group.route, sign * group.count
  add(root, state, n)
  add(rows.get(route.kind), state, n)
  if state == WAITING then
    lanes.forget(group.kind, rows.get(route.kind))
  end
  if state == COMPLETED then
    add(root, 'completedBytes', n * (group.size + group.noted))
  elseif state == WAITING or state == ACTIVE then
    addLive(route.level, n)
    addLive(route.flow, n)
    limits.tally(route.tenant, state, n)
  end
  if group.keyRow and not ENDED[state] then
    addLive(group.keyRow, n)
    -- A parent holds its debounce key from its first page to its end.
    limits.tally(group.keyRow, group.family and ACTIVE or state, n)
  end
end

-- prepare turns a batch from Go into a group that has no ids yet, and has its rows fetched.
function jobs.prepare(batch, parent)
  batch.group = groups.route({
    kind = batch.kind, tenant = batch.tenant or '', priority = batch.priority or 0, key = batch.debounce,
    size = batch.size, noted = 0, named = batch.named, outbox = batch.outbox, parent = parent,
  })
end

-- add stores a prepared batch's jobs and returns when they are due.
function jobs.add(batch, ids, bodies)
  local group, due = batch.group, batch.at or now + (batch.delay or 0)
  group.idList, group.ids, group.count = ids, cmsgpack.pack(ids), #ids
  group.seq = (root.seq or 0) + 1
  root.seq = group.seq + group.count - 1
  if due > now then
    group.state, group.at = DELAYED, due
  else
    group.state, group.at, group.since = WAITING, lanes.nextTurn(group), now
  end
  jobs.knowKind(group.kind)
  tally(group, 1)
  local filed = lanes.join(group)
  records.add(group, bodies)
  groups.file(filed or group)
  root.tail = filed and filed.packed
  return due
end

-- knowKind returns a kind's row, and lists the kind for Stats.
function jobs.knowKind(name)
  local kind = rows.get('kind:' .. name)
  if not kind.listed then
    kind.listed, rows.get('kinds')[name] = true, true
  end
  return kind
end

-- move gives a group, which is in no view, its next state.
--   at     the due time of a delayed group; for a waiting one, its old turn, or nil for a new one
--   note   replaces its jobs' notes; event is added to them
function jobs.move(group, state, at, note, event)
  local from = group.state
  local keepsPlace = state == ACTIVE or state == WAITING and at
  tally(group, -1)
  if state == WAITING and not at then
    group.since = from == DELAYED and min(group.at, now) or now
    at = lanes.nextTurn(group)
  end
  group.state, group.packed = state, nil
  if group.parked or group.retired or group.cancelling then -- storing nil in an absent field can grow the table
    group.parked, group.retired, group.cancelling = nil, nil, nil
  end
  group.at = at or now
  group.claimed = state == ACTIVE and now or nil
  if note or event or not keepsPlace then
    records.stamp(group, note, event)
  end
  tally(group, 1)
  if group.key and ENDED[state] and rows.get(group.keyRow).newest == groups.ids(group)[1] then
    rows.get(group.keyRow).newest = nil
  end
  families.moved(group, from)
  history.moved(group)
  if state ~= ACTIVE then
    groups.file(group)
  end
end

-- remove drops the records of a group that has ended and is in no view.
-- `tombstone` is what its ids leave behind, if anything.
function jobs.remove(group, tombstone)
  tally(group, -1)
  if families.needs(group) then
    group.retired = true
    return groups.file(group)
  end
  records.delete(group)
  if group.family then
    families.sweep(group.seq, 'drop')
  end
  if not tombstone then
    return records.deleteStates(groups.ids(group))
  end
  group.state, group.size, group.family, group.key = tombstone, 0, nil, nil
  records.stamp(group, '')
  groups.file(group)
end

-- find returns the group that holds a job, the job's sequence number, and its lock if it is active.
function jobs.find(id)
  local like = records.describe(id)
  if not like then
    return nil
  end
  if like.state ~= WAITING then
    return groups.locate(like), like.seq
  end
  local group, lock = lanes.locate(like), nil
  if not group then
    group, lock = locks.locate(like.seq)
  end
  return group, like.seq, lock
end
