-- A gate is the row of a tenant or a debounce key. A job that finds no room at its gate is parked there,
-- outside its lane, so that the jobs behind it can run. Only limits.lua says how much room there is.
--
--   parked            by kind: how many `jobs` are parked, and a `rank`, `turn` and `ticket` no later than the first's
--   a                 a tenant's active jobs, counted only under a concurrency limit
--   holder            the id of the job that holds a key: it is active, or a parent that has not ended
--   newest, waiting   the id of a key's newest job, and its member for as long as a newer one may replace it
--
-- A gate with parked jobs always has an active job, a job in a lane, or a timer. When one of those
-- moves on or rings, an exchange looks at the gate again.

local lanes = require 'lanes'
local places = require 'places'
local rows = require 'rows'
local script = require 'script'
local timers = require 'timers'

-- touched has the gates to look at again: at once if the value is true, and else at that time.
local gates = { touched = {} }

-- Timers alternate between two views; see unparking.lua.
function gates.timers()
  return queue.gateTimers or 'G'
end

function gates.dueAt()
  return earliest(queue.first.G, queue.first.H)
end

function gates.release(name, count)
  add(rows.get(name), ACTIVE, -count)
  gates.touched[name] = true
end

function gates.want(job)
  rows.want(places.keyGate(job))
  rows.want((queue == nil or queue[TENANT_PARKED] or places.has(job, places.COUNTED)) and places.tenantGate(job))
end

-- overtakes reports whether a job that passed a gate now would pass one of its kind that is parked there.
function gates.overtakes(job, gate)
  local first = gate.parked and gate.parked[job.kind]
  return first and (lanes.rank(job) > first.rank or lanes.rank(job) == first.rank and job.at > first.turn)
end

function gates.setFirst(first, job)
  first.rank, first.turn, first.ticket = lanes.rank(job), job.at, job.ticket
end

local function countParked(job, n)
  local gate = places.gate(job) and rows.get(places.gate(job))
  if not gate then
    return
  end
  local parked = gate.parked or {}
  local first = parked[job.kind] or {}
  if n > 0 and not gates.overtakes(job, gate) then
    gates.setFirst(first, job)
  end
  add(first, 'jobs', n)
  parked[job.kind] = first.jobs and first
  gate.parked = next(parked) and parked or nil
end

-- leave and enter come before and after each change of a job's place.
function gates.leave(job)
  countParked(job, -1)
  if places.has(job, places.COUNTED) then
    places.mark(job, places.COUNTED, false)
    gates.release(places.tenantGate(job), 1)
  elseif job.tenant ~= '' and queue[TENANT_PARKED] and not job.held and not places.gate(job) and places.IN_LINE[job.state] then
    gates.touched[places.tenantGate(job)] = true
  end
end

function gates.enter(job)
  countParked(job, 1)
  local name = places.keyGate(job)
  if not name then
    return
  end
  local key, ended = rows.get(name), ENDED[job.state]
  if key.holder == job.id and (ended or job.family == '') then
    key.holder = nil
  end
  if (key.newest or job.id) == job.id then
    key.newest = not ended and job.id or nil
    key.waiting = not ended and job.family == '' and job.member or nil
    key.direct = not ended and key.direct or nil
  end
  if ended or job.held or places.gate(job) then
    gates.touched[name] = true
  end
end

-- replacement returns the id of the newer job that makes it pointless to run this one again.
function gates.replacement(job)
  local newest = job.key ~= '' and job.family == '' and rows.get(places.keyGate(job)).newest
  return newest ~= job.id and newest or nil
end

-- arm gives a timer to each touched gate that has parked jobs.
function gates.arm()
  for name in pairs(gates.touched) do
    rows.want(name)
  end
  for name, at in pairs(gates.touched) do
    local gate = rows.get(name)
    if gate.parked and not gate.holder and not gate.paused then
      timers.add(gates.timers(), at == true and now or at, name)
    end
  end
  gates.touched = {}
end
append(script.beforeCommit, gates.arm)

return gates
