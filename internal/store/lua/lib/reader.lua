-- Reading a lane in order for a claim: its stored members, merged with those that this script has put into it.
--
--   kind, state, kindRow        which lane it is
--   rank, turn, ticket, tenant  of its first job, or of the last one seen if the next has yet to be fetched
--   page, used                  the members that have been fetched, and how many of them have left the lane
--   start                       where a member's priority starts, after the lane's name

local index = require 'index'
local limits = require 'limits'
local moves = require 'moves'
local places = require 'places'
local rows = require 'rows'

local reader = {}

-- open returns nil if the lane is empty.
function reader.open(kind, kindRow, state)
  local head, view = kindRow[state] and kindRow.heads[state], places.lane(kind, state)
  return head and {
    kind = kind, kindRow = kindRow, state = state, view = view, start = #view + 1, page = NONE, used = 0, taken = 0,
    rank = head.rank, turn = head.turn, ticket = head.ticket, tenant = head.tenant, served = head.served or head.ticket,
  }
end

local function precedes(a, b)
  return a.rank < b.rank or a.rank == b.rank and (a.at < b.at or a.at == b.at and a.ticket < b.ticket)
end

-- merge adds to a page the arrivals that belong in it. They are sorted with the first one last.
local function merge(lane, stored)
  local arrivals, page, job = lane.arrivals, {}, {}
  local function arrivesBefore(member)
    if member then
      job.rank, job.at, job.ticket = structUnpack('>I4xI6I7', member, lane.start)
    end
    return arrivals[1] and (not member or precedes(arrivals[#arrivals], job))
  end
  if not arrivesBefore(not lane.ended and stored[#stored]) then
    return stored
  end
  for i = 1, #stored + (lane.ended and 1 or 0) do
    while arrivals[1] and arrivesBefore(stored[i]) do
      append(page, table.remove(arrivals).member)
    end
    append(page, stored[i])
  end
  return page
end

-- flush removes from the index the members of the page that have left the lane.
local function flush(lane)
  index.removeFirst(lane.page, lane.used, lane.page == lane.stored)
end

-- fetch reads the next page, which is twice as long as the last, and has its jobs' gates fetched.
function reader.fetch(lane, firstSize)
  flush(lane)
  if not lane.arrivals then
    lane.arrivals = moves.arrivals[lane.view] or NONE
    table.sort(lane.arrivals, function(a, b) return precedes(b, a) end)
  end
  lane.size = min(lane.size and 2 * lane.size or firstSize, 2 * CHUNK_JOBS + 1)
  lane.stored = index.range(lane.view, lane.stored and lane.stored[#lane.stored], lane.size)
  lane.ended = #lane.stored < lane.size
  lane.page, lane.used = merge(lane, lane.stored), 0

  local onTenants, job = limits.onTenants(), {}
  for _, member in ipairs((onTenants or lane.kindRow.keyed) and lane.page or NONE) do
    places.read(job, member, lane.start + 4)
    limits.want(onTenants and places.tenantGate(job))
    rows.want(places.keyGate(job))
  end
end

-- peek has the lane describe its first job, and returns that job's tenant. It returns false if there is none.
function reader.peek(lane)
  local member, tenant = lane.page[lane.used + 1], lane.tenant
  if member then
    lane.rank, lane.turn, lane.ticket = structUnpack('>I4xI6I7', member, lane.start)
    tenant = structUnpack('s', member, lane.start + 4 + places.NAMES_AT + #lane.kind)
  end
  return (member or not lane.ended) and tenant
end

-- close stores what the reader has learned of the lane's head.
function reader.close(lane, empty)
  flush(lane)
  lane.kindRow.heads[lane.state] = not empty
    and { rank = lane.rank, turn = lane.turn, ticket = lane.ticket, tenant = lane.tenant, served = lane.served } or nil
end

return reader
