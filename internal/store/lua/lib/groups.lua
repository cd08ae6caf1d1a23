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

-- Most groups have none of these, and making room for them would double every group's table.
local MARKS = { 'named', 'outbox', 'parent', 'family', 'key', 'cut', 'deaths', 'solo', 'parked', 'retired', 'cancelling' }
local FIRST_MARK = 13

local function fromList(f)
  local group = {
    state = f[1], at = f[2], seq = f[3], count = f[4], ids = f[5], kind = f[6], tenant = f[7], priority = f[8],
    since = f[9] or nil, size = f[10], noted = f[11], claimed = f[12] or nil,
  }
  for i = FIRST_MARK, #f, 2 do
    group[MARKS[f[i]]] = f[i + 1]
  end
  return group
end

local function toList(g)
  local f = { g.state, g.at, g.seq, g.count, g.ids, g.kind, g.tenant, g.priority, g.since or false, g.size, g.noted, g.claimed or false }
  for i = 1, #MARKS do
    if g[MARKS[i]] then
      f[#f + 1] = i
      f[#f + 1] = g[MARKS[i]]
    end
  end
  return f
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

function groups.holds(group, seq)
  return group.seq <= seq and seq < group.seq + group.count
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
