-- Which of several lanes is next. The higher priority goes first. Within one, the tenants at the heads of the
-- lanes take turns, and one tenant's jobs go first in, first out. The lanes are kept in a binary heap.

local reader = require 'reader'

local rota = {}

-- For each tenant at the head of a lane: the ticket at which its last turn ended, and how many lanes it heads.
local heap, served, heading, tenants
-- A turn lasts several jobs, since ending it reorders all of the tenant's lanes.
local current, taken, turnLength

local function sift(at)
  local lane, size = heap[at], #heap
  local rank, turn, ticket = lane.rank, lane.served, lane.ticket
  while 2 * at <= size do
    local child = 2 * at
    local a, b = heap[child], heap[child + 1]
    if b and (b.rank < a.rank or b.rank == a.rank and (b.served < a.served or b.served == a.served and b.ticket < a.ticket)) then
      child, a = child + 1, b
    end
    if rank < a.rank or rank == a.rank and (turn < a.served or turn == a.served and ticket < a.ticket) then
      break
    end
    heap[at], at = a, child
  end
  heap[at] = lane
end

local function endTurn(tenant)
  queue.ticket = queue.ticket + 1
  served[tenant] = queue.ticket
end

local function countHead(tenant, n)
  local before = heading[tenant] or 0
  heading[tenant], tenants = before + n, tenants + ((before == 0 or before + n == 0) and n or 0)
end

function rota.start(lanes, wanted)
  heap, served, heading, tenants = lanes, {}, {}, 0
  current, taken, turnLength = nil, 0, min(#lanes, ceil(wanted / 2))
  for _, lane in ipairs(lanes) do
    countHead(lane.tenant, 1)
    served[lane.tenant] = max(served[lane.tenant] or 0, lane.served)
  end
  for at = #lanes, 1, -1 do
    lanes[at].served = served[lanes[at].tenant]
    sift(at)
  end
end

-- drop takes the first lane out of the rota.
function rota.drop(empty)
  local lane = heap[1]
  reader.close(lane, empty)
  countHead(lane.tenant, -1)
  heap[1] = heap[#heap]
  heap[#heap] = nil
  if heap[1] then
    sift(1)
  end
end

-- advance moves the first lane on to its next job; see reader.advance.
function rota.advance(pageSize)
  local lane = heap[1]
  if lane.job and tenants > 1 then
    current, taken = lane.tenant, lane.tenant == current and taken + 1 or 1
    if taken >= turnLength then
      current = endTurn(current)
    end
  end
  if not reader.advance(lane, pageSize) then
    return rota.drop(true)
  end
  local tenant = lane.job and lane.job.tenant or lane.tenant
  if heap[2] and tenant ~= lane.tenant then
    countHead(lane.tenant, -1)
    countHead(tenant, 1)
    if heading[tenant] == 1 then
      endTurn(tenant)
    end
  end
  lane.tenant = tenant
  if heap[2] then
    lane.served = served[tenant]
    sift(1)
  end
end

-- first returns the lane whose job is next, if any.
function rota.first()
  local lane = heap[1]
  while heap[2] and lane.served ~= served[lane.tenant] do
    lane.served = served[lane.tenant]
    sift(1)
    lane = heap[1]
  end
  return lane
end

function rota.finish()
  if current then
    endTurn(current)
  end
  for _, lane in ipairs(heap) do
    lane.served = served[lane.tenant] or lane.served
    reader.close(lane)
  end
end

return rota
