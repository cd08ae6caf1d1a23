-- Waiting jobs stand in lanes, one per kind and class, so that a runner can pass over a kind
-- that it lacks, that is paused or that no longer fits. A lane is ordered by priority, then turn.
--
-- Turns share a lane among tenants (weighted fair queueing). Each kind and priority has a clock that
-- counts jobs served. A new group's turn comes after its tenant's last one, or after the clock if that
-- is later. So a tenant's backlog stretches far ahead, and a newcomer steps in at the front.

function lanes.class(group)
  return (group.deaths or 0) >= 2 and SUSPECT or group.cut and CUT_OFF or NORMAL
end

function lanes.name(group)
  return group.kind .. '\0' .. lanes.class(group)
end

function lanes.view(kind, class, parked)
  return groups.byTime(WAITING, kind) .. (parked and 'p' .. parked .. '\0' or '') .. class
end

function lanes.nextTurn(group)
  local flow = rows.get(group.route.flow)
  flow.turn = max(flow.turn or 0, rows.get(group.route.level).clock or 0) + group.count
  return flow.turn
end

-- Jobs that are enqueued one at a time still form groups of this many, unless they have a tenant.
local JOINED_JOBS, JOINED_SIZE = 16, 1024

-- join returns the group to file for new jobs that later ones may join: their own, or the newest
-- group with them added. root.tail is that newest group, for as long as nothing has taken from it.
function lanes.join(group)
  if group.state ~= WAITING or group.tenant ~= '' or group.key or group.parent
      or group.size > JOINED_SIZE or group.count >= JOINED_JOBS then
    return nil
  end
  local tail = root.tail and groups.unpack(root.tail)
  if not tail or tail.route ~= group.route or tail.named ~= group.named or tail.outbox ~= group.outbox
      or tail.count + group.count > JOINED_JOBS then
    return group
  end
  groups.take(tail, tail.seq, tail.count)
  appendAll(groups.ids(tail), groups.ids(group))
  tail.ids, tail.count, tail.size = cmsgpack.pack(tail.idList), #tail.idList, max(tail.size, group.size)
  group.at = tail.at
  return tail
end

-- served moves the clock past jobs that were claimed, with `behind` more of their group left.
function lanes.served(group, behind)
  local level = rows.get(group.route.level)
  level.clock = max(level.clock or 0, group.at - behind)
end

-- root.heads describes each lane's first group, so that a claim reads only the lanes that it takes from.
-- A head may be out of date, but is never later than the truth.
function lanes.setHead(head, group)
  head.priority, head.at, head.seq = group.priority, group.at, group.seq
  head.since, head.tenant = group.since, group.tenant
end

function lanes.notice(group)
  if group.parked then
    return
  end
  local name = lanes.name(group)
  local head = root.heads[name]
  if not head then
    head = { served = root.served or 0 }
    root.heads[name] = head
  elseif head.priority ~= group.priority then
    if head.priority > group.priority then
      return
    end
  elseif head.at < group.at or head.at == group.at and head.seq < group.seq then
    return
  end
  lanes.setHead(head, group)
end

-- forget drops the heads of a kind that has no waiting job left.
function lanes.forget(name, kind)
  if not kind[WAITING] then
    root.heads[name .. '\0' .. NORMAL], root.heads[name .. '\0' .. CUT_OFF] = nil, nil
    root.heads[name .. '\0' .. SUSPECT] = nil
  end
end

-- oldest returns when the oldest waiting job became ready. It hops from the first job of one lane
-- and priority to that of the next, at most `probes` times.
function lanes.oldest(probes)
  local oldest, from = nil, nil
  for _ = 1, root[WAITING] and probes or 0 do
    local group = groups.reader(WAITING, from)(0)
    if not group then
      break
    end
    oldest, from = earliest(oldest, group.since), string.sub(group.sortKey, 1, -13) .. '\255'
  end
  return oldest
end

-- locate tries each lane that a waiting job could be in, since changing lanes leaves no stamp.
function lanes.locate(like)
  for _, parked in ipairs({ false, like.route.tenant or false, like.keyRow or false }) do
    if parked ~= like.parked then
      for _, marks in ipairs({ NONE, { cut = true }, { deaths = 2 } }) do
        like.parked, like.cut, like.deaths = parked, marks.cut, marks.deaths
        local group = groups.locate(like)
        if group then
          return group
        end
      end
    end
  end
end
