-- Stores one step of the conversion, which Go has built. Of upgraders that race, one wins, and a resend changes nothing.
--
--   step, next, progress   the step that Go read from; the token of the one that follows, and where it starts
--   last                   instead, the conversion is complete
--   changes                for each: a row, a table in it or '', a field, one of the merges below, and a value
--   rowsGone, records, recordsGone, states, statesGone, members   the arguments of commands on format 2's keys
--   oldAdded, oldRemoved   the same for format 1's index
--   held, throttles, tombstones, keyed, overtaken   see the functions of those names

local db = require 'db'
local history = require 'history'
local moves = require 'moves'
local places = require 'places'
local rows = require 'rows'
local script = require 'script'
local timers = require 'timers'

local OLD_INDEX, OLD_INVOCATIONS, OLD_MINUTES = unpack(KEYS, 5)

local function earlier(old, new)
  return old and (old.rank < new.rank or old.rank == new.rank and old.turn < new.turn) and old or new
end

-- Producers change the same rows meanwhile, so Go sends how to change a field and not what it should be.
local merges = {
  set = function(_, new) return new end,
  default = function(old, new) return old or new end,
  add = function(old, new) return (old or 0) + new end,
  max = function(old, new) return max(old or new, new) end,
  min = function(old, new) return min(old or new, new) end,
  head = earlier,
  parked = function(old, new)
    local first = earlier(old, new)
    return { jobs = (old and old.jobs or 0) + new.jobs, rank = first.rank, turn = first.turn }
  end,
}

local function merge(name, inner, field, how, value)
  local row = rows.get(name)
  if inner ~= '' then
    row[inner] = row[inner] or {}
    row = row[inner]
  end
  row[field] = merges[how](row[field], value)
end

-- held adds jobs' `members`, and what their handlers reported as `progress`, to the lock with this `row`.
local function held(lock)
  local row, annex = rows.get(lock.row), rows.annex(lock.row)
  rows.setBytes(annex, (rows.bytes(annex) or '') .. lock.members)
  for _, progress in ipairs(lock.progress or NONE) do
    row.progress = row.progress or {}
    append(row.progress, progress)
  end
end

-- throttles gives a throttle's `row` format 2's timer, and copies it to `tenantRow` unless that is held for longer.
local function throttles(throttle)
  local row = rows.get(throttle.row)
  row.timer = nil
  timers.expire(throttle.row, row.expires or now)
  if throttle.tenantRow and row.id == throttle.id and (rows.get(throttle.tenantRow).expires or 0) < row.expires then
    rows.get(throttle.tenantRow).id = row.id
    timers.expire(throttle.tenantRow, row.expires)
  end
end

-- tombstones adds how the job ended, which format 1 did not keep, to those of `ids` that still have the state in `were`.
local function tombstones(left)
  for i, state in ipairs(db.read('HMGET', STATES, left.ids or NONE)) do
    if state == left.were[i] then
      append(db.statesSet, left.ids[i])
      append(db.statesSet, state .. COMPLETED)
    end
  end
end

local function jobOf(member)
  return moves.want((places.parse(member)))
end

-- keyed enters an old job at its debounce key's `gate`. If a new producer has used the key too, the later of the two jobs wins.
--
--   member, note, enqueuedAt   the old job's
--   newest, direct             the id of the key's newest old job; whether this one did not come from the outbox
--   waits                      this one can be replaced
local function keyed(old)
  local key, job = rows.get(old.gate), jobOf(old.member)
  if key.waiting and key.newest ~= old.newest then
    -- A new producer's job has not moved yet, so its ticket says when it was enqueued.
    local rival = jobOf(key.waiting)
    if floor(rival.ticket / script.TICKETS_PER_MS) < old.enqueuedAt then
      moves.replace(rival, job.id)
    elseif old.waits then
      moves.setNote(job, old.note)
      return moves.replace(job, rival.id)
    end
  end
  if not key.newest and old.newest == job.id then
    key.newest, key.direct, key.waiting = job.id, old.direct, old.waits and old.member or nil
  end
end

-- overtaken ends a replaced job again. It sorted before the mark of the Cancelled hook, though no old runner could see it.
local function overtaken(member)
  moves.to(jobOf(member), REPLACED)
  history.count('cancelled', -1)
end

local stored = false
script.duringUpgrade = true

local reply = script.change(function()
  local format = rows.get('format')
  if format.step ~= request.step then
    return { refused = true, format = format }
  end
  db.rowsGone, db.added = request.rowsGone or {}, request.members or {}
  db.jobsSet, db.jobsGone = request.records or {}, request.recordsGone or {}
  db.statesSet, db.statesGone = request.states or {}, request.statesGone or {}
  for _, change in ipairs(request.changes or NONE) do
    merge(unpack(change))
  end
  tombstones(request.tombstones)
  for field, act in pairs({ held = held, throttles = throttles, keyed = keyed, overtaken = overtaken }) do
    for _, item in ipairs(request[field] or NONE) do
      act(item)
    end
  end

  format.step, format.progress, stored = request.next, request.progress, true
  if request.last then
    format.version, format.step, format.progress, format.frozenAt, format.ticket = 2, nil, nil, nil, nil
  end
  return { harmless = true, format = format }
end)

-- The commit has made the script's first write, so a full Redis takes these too.
local function writeOld(command, values)
  for first = 1, #values, 2 * CHUNK_JOBS do
    redis.call(command, OLD_INDEX, unpack(values, first, min(first + 2 * CHUNK_JOBS - 1, #values)))
  end
end

if stored and request.last then
  redis.call('UNLINK', OLD_INDEX, OLD_INVOCATIONS, OLD_MINUTES)
elseif stored then
  writeOld('ZREM', request.oldRemoved or NONE)
  writeOld('ZADD', request.oldAdded or NONE)
end
return reply
