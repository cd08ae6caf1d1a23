-- Letting parked jobs back into their lanes when their gates have room.

local gates = require 'gates'
local index = require 'index'
local limits = require 'limits'
local moves = require 'moves'
local places = require 'places'
local rows = require 'rows'
local timers = require 'timers'

local unparking, want = {}, request.want

local function roomAt(name)
  if sub(name, 1, 4) == 'Key:' then
    return rows.get(name).holder and 0 or 1
  end
  return limits.of(name).room
end

-- When the tenants' default limit changes, every gate's timer is due at once. New timers then
-- go to the other of two views, and the first is emptied a chunk at a time.
local function dueGates()
  local limit = limits.eachTenant()
  local rule = limit and table.concat({ limit.concurrency or 0, limit.rate or 0, limit.per or 0 }, ' ')
  local outdated = gates.timers() == 'G' and 'H' or 'G'
  if rule ~= queue.tenantRule and not queue.first[outdated] then
    queue.tenantRule, queue.gateTimers, outdated = rule, outdated, gates.timers()
  end
  local names = timers.ring(queue.first[outdated] and outdated or gates.timers(), queue.first[outdated] and huge or now, want.jobs)
  queue.first[outdated] = queue.first[outdated] and 0
  return names
end

local takeable
local function takes(kind)
  if not takeable then
    takeable = {}
    for i, name in ipairs(want.kinds) do
      takeable[name] = sub(want.access[i], 1, 1) ~= 'n'
    end
  end
  return takeable[kind] and limits.of('Kind:' .. kind).room > 0
end

-- free adds as many of a gate's jobs to a list as it has room for, the kind whose first job is oldest first. A kind
-- that this runner cannot take uses no room, and gets one job into its lane. Whoever claims that comes back here.
-- It returns whether a kind was passed over.
local function free(name, freed)
  local parked, kinds, passedOver = rows.get(name).parked, {}, nil
  local room, state = min(roomAt(name), want.jobs, CHUNK_JOBS), sub(name, 1, 4) == 'Key:' and KEY_PARKED or TENANT_PARKED
  for kind in pairs(parked) do
    append(kinds, kind)
  end
  table.sort(kinds, function(a, b)
    a, b = parked[a], parked[b]
    return a.rank < b.rank or a.rank == b.rank and (a.ticket or 0) < (b.ticket or 0)
  end)
  for _, kind in ipairs(kinds) do
    local count = takes(kind) and room or 1
    local members = count > 0 and index.range(places.lane(kind, state, name), nil, count + 1) or NONE
    for i, member in ipairs(members) do
      local job = places.parse(member)
      gates.setFirst(parked[kind], job)
      append(freed, i <= count and moves.want(job) or nil)
    end
    room, passedOver = room - (takes(kind) and min(#members, count) or 0), passedOver or count == 0 or nil
  end
  return passedOver
end

-- run returns parked jobs to their lanes where their gates have room, about as many as the runner can take.
function unparking.run()
  for _, name in ipairs(dueGates()) do
    gates.touched[name] = true
  end
  for name in pairs(gates.touched) do
    limits.want(name)
  end
  local freed = {}
  for name in pairs(gates.touched) do
    if rows.get(name).parked and #freed < want.jobs and roomAt(name) > 0 then
      gates.touched[name] = free(name, freed)
    end
  end
  for _, job in ipairs(freed) do
    moves.putBack(job)
  end
end

-- arm has each touched gate looked at again when it next has room, unless only one of its jobs can make some.
function unparking.arm()
  for name in pairs(gates.touched) do
    if rows.get(name).parked and roomAt(name) <= 0 then
      gates.touched[name] = sub(name, 1, 4) ~= 'Key:' and limits.of(name).opens or nil
    end
  end
  gates.arm()
end

return unparking
