-- Choosing the jobs that a runner takes. request.want says what it can take:
--
--   kinds               the kinds that it handles
--   access              for each, a letter for its ordinary jobs and one for those that were cut off:
--                       'y' takes them, 'n' does not, and 'l' or 'L' does unless a longer runner is around
--   costs               for each, the microseconds that a job takes if it may be claimed ahead of a slot, and else 0
--   slots               jobs that it can start at once
--   ahead               microseconds of work that it may hold besides
--   jobs, bytes         the most that it takes in all
--   lease, aheadLease   see limits.lua
--   suspects            'first' or 'last' if it holds nothing, and so can run a suspect alone

local db = require 'db'
local gates = require 'gates'
local index = require 'index'
local limits = require 'limits'
local moves = require 'moves'
local places = require 'places'
local reader = require 'reader'
local rota = require 'rota'
local rows = require 'rows'

local want = request.want

-- What the claim took: the jobs' members and ids, the ids of those with notes, their families, and their leases.
local claim = { members = {}, ids = {}, noted = {}, families = {} }

-- A kind is left to a runner with a longer budget for this long after that runner was last seen.
local LONGER_BUDGET_LIFE = 5 * 60 * 1000

-- leftUntil returns until when a runner with over 1.5 times this one's budget is taken to handle a kind.
function claim.leftUntil(kind)
  return kind.budget and kind.budget > 1.5 * request.about.budget and kind.budgetSeen + LONGER_BUDGET_LIFE > now
    and kind.budgetSeen + LONGER_BUDGET_LIFE or nil
end

-- openKinds calls visit(i, name, row) for each of the runner's kinds that has jobs in a lane and room for one.
-- It returns when the first of the others opens.
function claim.openKinds(visit)
  local waiting, opens = {}, nil
  for i, name in ipairs((queue[WAITING] or queue[CUT_OFF] or queue[SUSPECT]) and want.kinds or NONE) do
    local row = rows.get('Kind:' .. name)
    if row[WAITING] or row[CUT_OFF] or row[SUSPECT] then
      append(waiting, i)
      rows.want('Rate:Kind:' .. name)
    end
  end
  for _, i in ipairs(waiting) do
    local name, scope = want.kinds[i], limits.of('Queue')
    scope = scope.room > 0 and limits.of('Kind:' .. name) or scope
    if scope.room > 0 then
      visit(i, name, rows.get('Kind:' .. name))
    else
      opens = earliest(opens, scope.opens)
    end
  end
  return opens
end

-- spend counts the job that is being claimed against a scope.
local function spend(scope, ahead)
  scope.room = scope.room - 1
  if scope.rate then
    local position = #claim.ids + 1
    claim.leases = claim.leases or {}
    for i = #claim.leases + 1, position do
      claim.leases[i] = 0
    end
    local lease = limits.lease(scope, ahead)
    claim.leases[position] = claim.leases[position] > 0 and min(claim.leases[position], lease) or lease
  end
end

-- pass takes a job through the gates of its key and its tenant, and returns the member that its lock will hold.
-- Otherwise it returns nothing, and the state in which to park the job unless it only has to wait for a slot.
local function pass(job, ahead, onTenants)
  local keyName, tenantName = places.keyGate(job), onTenants and places.tenantGate(job)
  local key, scope = keyName and rows.get(keyName), tenantName and limits.of(tenantName)
  if key and (key.holder or job.id) ~= job.id then
    return nil, KEY_PARKED
  elseif scope and scope.room <= 0 then
    return nil, TENANT_PARKED
  elseif scope and ahead and (scope.ahead or 1) <= 0 then
    return nil
  end
  if key then
    key.holder, key.waiting = job.id, key.newest ~= job.id and key.waiting or nil
  end
  if scope then
    spend(scope, ahead)
    gates.touched[tenantName] = rows.get(tenantName).parked and true
    if scope.counts then
      add(rows.get(tenantName), ACTIVE, 1)
      places.mark(job, places.COUNTED, true)
      return places.member(job, places.pack(job))
    end
  end
  return job.member
end

local function take(lane, job, member)
  local n = #claim.ids + 1
  claim.ids[n], claim.members[n], lane.taken = job.id, member, lane.taken + 1
  if job == lane.stored then
    db.removed[#db.removed + 1] = job.member
  else
    index.set(job.member, false)
  end
  if job.marks % (2 * places.NOTED) >= places.NOTED then
    append(claim.noted, job.id)
  end
  if job.parent ~= '' then
    claim.families[job.parent] = claim.families[job.parent] or false
  end
  if job.family ~= '' then
    claim.families[job.family] = true
  end
end

-- from claims up to `most` jobs from some lanes. It parks those whose gates have no room.
local function from(open, most)
  local whole, onTenants, ids, parked = limits.of('Queue'), limits.onTenants(), claim.ids, {}
  local slots, ahead, bytes = want.slots, want.ahead, want.bytes
  local pageSize = #open == 1 and most + 1 or ceil(1.25 * most / #open) + 2
  rota.start({ unpack(open) }, most)
  while #ids < most and whole.room > 0 and bytes > 0 and #parked < CHUNK_JOBS do
    local lane, isAhead = rota.first(), #ids >= slots
    if not lane then
      break
    elseif lane.scope.room <= 0 then
      rota.drop()
    elseif isAhead and (lane.cost == 0 or ahead < lane.cost or (lane.scope.ahead or 1) <= 0 or (whole.ahead or 1) <= 0) then
      break
    elseif not lane.job then
      rota.advance(pageSize)
    else
      local job = lane.job
      local member, parks = job.member, nil
      if onTenants or job.key ~= '' then
        member, parks = pass(job, isAhead, onTenants)
      end
      if member then
        spend(whole, isAhead)
        spend(lane.scope, isAhead)
        take(lane, job, member)
        ahead, bytes = isAhead and ahead - lane.cost or ahead, bytes - job.size
      elseif parks then
        append(parked, { job = places.parse(job.member), state = parks })
        bytes = bytes - (places.has(job, places.NOTED) and job.size or 0)
      else
        break
      end
      rota.advance()
    end
  end
  rota.finish()
  for _, lane in ipairs(open) do
    moves.count(lane.kind, lane.state, -lane.taken)
    moves.count(lane.kind, ACTIVE, lane.taken)
  end
  for _, parking in ipairs(parked) do
    moves.park(parking.job, parking.state)
    gates.touched[places.gate(parking.job)] = true
  end
end

-- run makes the claim. A suspect is claimed only on its own, and claim.alone says so.
function claim.run()
  local ordinary, suspects = {}, {}
  claim.openKinds(function(i, name, row)
    for _, state in ipairs({ WAITING, CUT_OFF, want.suspects and SUSPECT }) do
      local access = state == CUT_OFF and sub(want.access[i], 2, 2) or sub(want.access[i], 1, 1)
      local lane = (access == 'y' or access ~= 'n' and not claim.leftUntil(row)) and reader.open(name, row, state)
      if lane then
        lane.scope, lane.cost, lane.taken = limits.of('Kind:' .. name), state == WAITING and want.costs[i] or 0, 0
        append(state == SUSPECT and suspects or ordinary, lane)
      end
    end
  end)
  for _, open in ipairs(want.suspects == 'first' and { suspects, ordinary } or { ordinary, suspects }) do
    if #open > 0 and #claim.ids == 0 then
      from(open, open == suspects and 1 or want.jobs)
      claim.alone = open == suspects and #claim.ids > 0 or nil
    end
  end
end

return claim
