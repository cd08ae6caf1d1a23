-- Which of several lanes is next. The higher priority goes first. Within one, the tenants at the heads of the
-- lanes take turns, and one tenant's jobs go first in, first out. The lanes are kept in a binary heap.

local reader = require 'reader'

local rota = {}

-- For each tenant at the head of a lane: the ticket at which its last turn ended, and how many lanes it heads.
local heap, served, heading, tenants
-- The tenant whose turn it is, and how many jobs it has had in that turn.
local current, taken
-- The tenant, priority and ticket up to which lanes are giving their jobs; see rota.first.
local window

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

function rota.start(lanes)
  heap, served, heading, tenants = lanes, {}, {}, 0
  current, taken, window = nil, 0, NONE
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

-- first returns the lane whose job is next, if any, how many jobs in a row it may give, and before which ticket.
-- A turn is a share of the claim of `wanted`, so that each tenant has about two. There is `room` for so many more.
--
-- No two jobs have the same ticket, so the next n tickets are of at most n jobs, and those are the oldest. A tenant's
-- lanes give all their jobs in such a window one lane after another, which saves comparing each job.
function rota.first(wanted, room)
  local lane = heap[1]
  if not heap[2] then
    return lane, room, huge
  end
  while lane.served ~= served[lane.tenant] do
    lane.served = served[lane.tenant]
    sift(1)
    lane = heap[1]
  end
  room = tenants > 1 and min(ceil(wanted / (2 * tenants)), room) or room
  if heading[lane.tenant] == 1 then
    return lane, room, huge
  elseif lane.tenant ~= window.tenant or lane.rank ~= window.rank or lane.ticket >= window.ends then
    window = { tenant = lane.tenant, rank = lane.rank, ends = lane.ticket + room }
  end
  return lane, room, window.ends
end

-- advance follows the first lane's giving some jobs, or its being read further.
function rota.advance(count, wanted)
  local lane = heap[1]
  if count > 0 and tenants > 1 then
    current, taken = lane.tenant, (lane.tenant == current and taken or 0) + count
    if taken >= wanted / (2 * tenants) then
      current = endTurn(current)
    end
  end
  local tenant = reader.peek(lane)
  if not tenant then
    return rota.drop(true)
  elseif tenant ~= lane.tenant then
    countHead(lane.tenant, -1)
    countHead(tenant, 1)
    if heading[tenant] == 1 then
      endTurn(tenant)
    end
  end
  lane.tenant, lane.served = tenant, served[tenant]
  sift(1)
end

function rota.finish()
  if current then
    endTurn(current)
  end
  for _, lane in ipairs(heap) do
    lane.served = served[lane.tenant]
    reader.close(lane)
  end
end

return rota
