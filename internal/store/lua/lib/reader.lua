-- Reading a lane in order for a claim: its stored members, merged with the jobs that this script has put into it.
--
--   kind, state, view     which lane it is; kindRow, its kind's row
--   rank, ticket, tenant  of its first job, at first only as far as the lane's head knows
--   job                   its first job, once that has been read. The table is reused for the next.

local index = require 'index'
local limits = require 'limits'
local moves = require 'moves'
local places = require 'places'
local rows = require 'rows'

local reader = {}

local function precedes(a, b)
  if a.rank ~= b.rank then
    return a.rank < b.rank
  end
  return a.at < b.at or a.at == b.at and a.ticket < b.ticket
end

-- open returns a reader that first asks Redis for `pageSize` members, or nil if the lane is empty.
function reader.open(kind, kindRow, state)
  local head = kindRow[state] and kindRow.heads[state]
  return head and {
    kind = kind, kindRow = kindRow, state = state, view = places.lane(kind, state), page = NONE, used = 0,
    rank = head.rank, ticket = head.ticket, tenant = head.tenant, served = head.served or head.ticket, stored = {},
  }
end

local function fetch(lane, pageSize)
  lane.pageSize = min(lane.pageSize and 2 * lane.pageSize or pageSize, 2 * CHUNK_JOBS + 1)
  lane.page, lane.used = index.range(lane.view, lane.page[#lane.page], lane.pageSize), 0
  lane.ended = #lane.page < lane.pageSize
  local onTenants = limits.onTenants()
  for _, member in ipairs((onTenants or lane.kindRow.keyed) and lane.page or NONE) do
    places.read(lane.stored, member, #lane.view + 5)
    limits.want(onTenants and places.tenantGate(lane.stored))
    rows.want(places.keyGate(lane.stored))
  end
  if not lane.arrivals then
    lane.arrivals = moves.arrivals[lane.view] or NONE
    table.sort(lane.arrivals, function(a, b) return precedes(b, a) end)
  end
end

-- advance moves on to the lane's next job, or to its first. It returns false at the end.
-- If that job has yet to be fetched and pageSize is nil, the lane keeps describing the last one.
function reader.advance(lane, pageSize)
  local stored = lane.stored
  if lane.job == stored then
    lane.used = lane.used + 1
  elseif lane.job then
    lane.arrivals[#lane.arrivals] = nil
  end
  if lane.used == #lane.page and not lane.ended then
    if not pageSize then
      lane.job = nil
      return true
    end
    fetch(lane, pageSize)
  end

  local member, job = lane.page[lane.used + 1], lane.arrivals[#lane.arrivals]
  if member then
    local start = #lane.view + 1
    places.read(stored, member, start + 4)
    if stored.priority ~= lane.priority then
      lane.priority, stored.rank = stored.priority, structUnpack('>I4', member, start)
    end
    stored.member = member
    job = job and precedes(job, stored) and job or stored
  end
  lane.job = job
  if job then
    lane.rank, lane.turn, lane.ticket = job.rank, job.at, job.ticket
  end
  return job ~= nil
end

-- close stores what the reader has learned of the lane's head.
function reader.close(lane, empty)
  local heads = lane.kindRow.heads
  if empty then
    heads[lane.state] = nil
  else
    local turn = lane.turn or heads[lane.state].turn
    heads[lane.state] = { rank = lane.rank, turn = turn, ticket = lane.ticket, tenant = lane.tenant, served = lane.served }
  end
end

return reader
