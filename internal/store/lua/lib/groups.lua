-- A group is up to 100 jobs with consecutive sequence numbers that are alike in all but their
-- ids and arguments. Scripts move groups, not jobs, and split one when its jobs part ways.
--
--   state, at    where it is. `at` is a due time, an end time or, while waiting, its turn (see lanes.lua)
--   seq, count   its first sequence number, and how many jobs follow
--   since        when it became ready; claimed, when its lock took it
--   size, noted  the bytes of its largest record and of its largest note
--   named        its ids are a caller's; outbox, they came from the outbox
--   parent       its parent's sequence number; family, it is a parent itself (and a group of one)
--   key          its debounce key
--   cut          it was cut off and needs a full allowance
--   deaths, solo how often it was held by an invocation that died, and how often alone
--   parked       the row of the limit that it waits for
--   retired      retention has dropped it, and only its parent still sees it
--   cancelling   it is active, and a caller has cancelled it

local function fromList(f)
  return {
    state = f[1], at = f[2], seq = f[3], count = f[4], ids = f[5], kind = f[6], tenant = f[7], priority = f[8],
    since = f[9], size = f[10], noted = f[11], claimed = f[12], named = f[13], outbox = f[14], parent = f[15],
    family = f[16], key = f[17], cut = f[18], deaths = f[19], solo = f[20], parked = f[21], retired = f[22],
    cancelling = f[23],
  }
end

local function toList(g)
  return {
    g.state, g.at, g.seq, g.count, g.ids, g.kind, g.tenant, g.priority,
    g.since, g.size, g.noted, g.claimed, g.named, g.outbox, g.parent,
    g.family, g.key, g.cut, g.deaths, g.solo, g.parked, g.retired,
    g.cancelling,
  }
end

function groups.pack(group)
  return cmsgpack.pack(toList(group))
end

function groups.unpack(packed)
  local group = fromList(cmsgpack.unpack(packed))
  group.packed = packed
  return groups.route(group)
end

local routes = {}

-- route gives a group the names of the rows that count it, and has them fetched together.
function groups.route(group)
  local flow = struct.pack('>i4ss', group.priority, group.kind, group.tenant)
  local route = routes[flow]
  if not route then
    route = {
      kind = 'kind:' .. group.kind,
      level = 'level:' .. string.sub(flow, 1, 4) .. group.kind,
      flow = 'flow:' .. flow,
      tenant = group.tenant ~= '' and 'tenant:' .. group.tenant or nil,
    }
    routes[flow] = route
    for _, name in pairs(route) do
      rows.want(name)
    end
  end
  group.route = route
  if group.key then
    group.keyRow = 'key:' .. group.kind .. '\0' .. group.key
    rows.want(group.keyRow)
  end
  rows.want(group.parent and families.row(group.parent))
  rows.want(group.family and families.row(group.seq))
  return group
end

-- ids stay packed until they are needed, because most groups that a script sees move whole or not at all.
function groups.ids(group)
  group.idList = group.idList or cmsgpack.unpack(group.ids)
  return group.idList
end

-- slice returns the jobs from one sequence number up to, but not including, another.
function groups.slice(group, from, to)
  if from == group.seq and to == group.seq + group.count then
    return group
  end
  local piece = fromList(toList(group))
  piece.route, piece.keyRow = group.route, group.keyRow
  piece.seq, piece.count = from, to - from
  piece.idList = { unpack(groups.ids(group), from - group.seq + 1, to - group.seq) }
  piece.ids = cmsgpack.pack(piece.idList)
  return piece
end

-- split returns the slice, and hands what lies before and after it to keep.
function groups.split(group, from, to, keep)
  if from > group.seq then
    keep(groups.slice(group, group.seq, from))
  end
  if to < group.seq + group.count then
    keep(groups.slice(group, to, group.seq + group.count))
  end
  return groups.slice(group, from, to)
end
