-- Moving a job from one place to the next, with every count that follows from it.
-- A job here is a table from places.lua, with what locks.check has found out about it.

local bundles = require 'bundles'
local db = require 'db'
local families = require 'families'
local gates = require 'gates'
local history = require 'history'
local index = require 'index'
local lanes = require 'lanes'
local places = require 'places'
local rows = require 'rows'
local script = require 'script'
local timers = require 'timers'

-- arrivals has the jobs that this script put into each lane, where a claim cannot read them yet.
local moves = { arrivals = {} }

-- What is to be written to STATES, by id. A note is known only if Go sent it or this script had to read it.
local newPlaces, notes, events = {}, {}, {}

-- want has the rows fetched that moving a job will need.
function moves.want(job)
  job.flow, job.level = lanes.rowsOf(job)
  rows.want(job.flow)
  rows.want(job.level)
  rows.want('Kind:' .. job.kind)
  families.want(job.parent)
  families.want(job.family)
  gates.want(job)
  return job
end

-- count adds jobs to a state, or with negative numbers takes them out.
function moves.count(kind, state, n, bytes)
  add(lanes.kind(kind), state, n)
  add(queue, state, n)
  if ENDED[state] then
    add(queue.bytes, state, bytes)
  end
end

function moves.setNote(job, note)
  notes[job.id] = note
end

-- event packs an entry for a job's history; note.go has the layout. An ending is one letter.
function moves.event(ending, message, at, invocation)
  return structPack('>c1I6I4I4sI2c0I2I3', ending, at or now, 0, 0, invocation or '', #message, message, 0, 0)
end

-- leave takes a job out of its counts and the index, and returns the state that it was in.
function moves.leave(job)
  local from = job.held and ACTIVE or job.state
  if job.retired then
    add(queue, 'children', -1)
  else
    moves.count(job.kind, from, -1, -job.size)
  end
  if job.bundle then
    bundles.remove(job)
  elseif not job.held and not job.retired then
    index.set(job.member, false)
  end
  return from
end

local function move(job, state, at, ticket, event)
  local from = moves.leave(job)
  gates.leave(job)

  if not places.has(job, places.NOTED) and not notes[job.id] then
    notes[job.id] = ''
  end
  if event then
    events[job.id], job.size = (events[job.id] or '') .. event, job.size + #event
    places.mark(job, places.NOTED, true)
  end
  job.state, job.at, job.ticket = state, at, ticket
  newPlaces[job.id] = places.pack(job)
  job.member = places.member(job, newPlaces[job.id])
  index.set(job.member, true)

  moves.count(job.kind, state, 1, job.size)
  gates.enter(job)
  families.moved(job, from)
  job.held, job.retired = nil, nil
end

local function intoLane(job, turn, ticket, event)
  local state = job.deaths >= 2 and SUSPECT or places.has(job, places.CUT) and CUT_OFF or WAITING
  move(job, state, turn, ticket, event)
  job.rank = lanes.rank(job)
  lanes.notice(lanes.kind(job.kind), state, job.rank, turn, ticket, job.tenant)
  local lane = places.lane(job.kind, state)
  moves.arrivals[lane] = moves.arrivals[lane] or {}
  append(moves.arrivals[lane], job)
end

local function giveUpTurn(job)
  if places.IN_LINE[job.state] then
    lanes.leave(rows.get(job.flow), 1)
    lanes.leave(rows.get(job.level), 1, job.held and job.at)
  end
end

-- requeue sends a job to the back of its lane.
function moves.requeue(job, event)
  giveUpTurn(job)
  queue.ticket = queue.ticket + 1
  intoLane(job, lanes.join(rows.get(job.flow), rows.get(job.level)), queue.ticket, event)
end

-- putBack returns an active or parked job to its old place in its lane.
function moves.putBack(job, event)
  intoLane(job, job.at, job.ticket, event)
end

function moves.park(job, state)
  move(job, state, job.at, job.ticket)
end

-- to delays a job until `at`, suspends it, or ends it.
function moves.to(job, state, event, at)
  giveUpTurn(job)
  state = ENDED[state] and job.parent ~= '' and string.upper(state) or state
  queue.ticket = queue.ticket + 1
  move(job, state, at or now, queue.ticket, event)
  timers.note(state, job.at)
  if ENDED[state] then
    history.count(ENDED[state], 1)
    queue.cancelled = ENDED[state] == 'cancelled' and job.ticket or queue.cancelled
  end
end

function moves.replace(job, by, event)
  moves.to(job, REPLACED, (event or '') .. moves.event('x', 'replaced by job ' .. by))
end

-- resumeParents lets each suspended parent go on whose children have come far enough.
function moves.resumeParents()
  local ready = {}
  for key in pairs(families.touched) do
    local family = families.get(key)
    local outstanding = (family.made or 0) - (family.completed or 0) - (family.failed or 0)
    if family.suspended and not family.sweep and outstanding <= (family.halted and 0 or family.resumeAt) then
      append(ready, moves.want((places.parse(family.suspended))))
    end
  end
  for _, parent in ipairs(ready) do
    moves.requeue(parent)
  end
  families.touched = {}
end

-- forget drops what this script was going to write of a job's state.
function moves.forget(id)
  newPlaces[id] = nil
end

append(script.beforeCommit, function()
  local unread, set = {}, db.statesSet
  for id in pairs(newPlaces) do
    unread[#unread + 1] = not notes[id] and id or nil
  end
  for i, state in ipairs(db.read('HMGET', STATES, unread)) do
    notes[unread[i]] = state and sub(state, places.length(state) + 1) or ''
  end
  for id, place in pairs(newPlaces) do
    set[#set + 1], set[#set + 2] = id, place .. notes[id] .. (events[id] or '')
  end
end)

return moves
