-- Removing ended jobs. An id that a caller chose leaves a tombstone in STATES, which keeps it taken for a day:
-- a letter from admit.lua, when the job ended, and how. One member of a view lists many tombstones.

local db = require 'db'
local families = require 'families'
local index = require 'index'
local moves = require 'moves'
local places = require 'places'
local script = require 'script'
local timers = require 'timers'

-- The outbox's tombstones have a view of their own, so that emptying a queue leaves them.
local removal = { TOMBSTONES = 'T', OUTBOX_TOMBSTONES = 'Z', TOMBSTONE_LIFE = 24 * 3600 * 1000 }

local IDS_PER_MEMBER, unlisted = 200, {}

local function list(view)
  local batch = unlisted[view]
  timers.add(view, batch.at, table.concat(batch, '\0'))
  unlisted[view] = nil
end

local function leaveTombstone(job, letter, at)
  local view = places.has(job, places.OUTBOX) and removal.OUTBOX_TOMBSTONES or removal.TOMBSTONES
  local batch, set = unlisted[view] or { at = 0 }, db.statesSet
  set[#set + 1], set[#set + 2] = job.id, structPack('>c1I6c1', letter, at, job.state)
  unlisted[view], batch[#batch + 1], batch.at = batch, job.id, max(batch.at, at)
  if #batch == IDS_PER_MEMBER then
    list(view)
  end
end

-- remove takes an ended job out of the queue, and leaves the tombstone with this letter, if any, dated `at`.
-- A child that its parent needs is only retired: it is in no count and no listing, and its record stays.
function removal.remove(job, letter, at)
  if job.retired then
    add(queue, 'children', -1)
  else
    moves.count(job.kind, job.state, -1, -job.size)
    db.removed[#db.removed + 1] = job.member
  end
  if job.parent ~= '' then
    if families.needs(job) then
      return add(queue, 'children', 1)
    end
    index.set(families.child(families.ALL, job.parent, job.id), false)
  end
  if job.family ~= '' then
    families.sweep(job.family, 'drop')
  end
  moves.forget(job.id)
  queue.records, db.jobsGone[#db.jobsGone + 1] = (queue.records or 0) - 1, job.id
  if letter then
    leaveTombstone(job, letter, at)
  else
    db.statesGone[#db.statesGone + 1] = job.id
  end
end

-- bury frees a chunk of the ids in a view whose jobs ended by a time. An id that has been used since stays.
function removal.bury(view, by)
  local ids, times = {}, {}
  if timers.due(view, by) then
    timers.take(view, 1, function(member, at)
      if at <= by and #ids < CHUNK_JOBS then
        for id in string.gmatch(sub(member, 8), '%Z+') do
          ids[#ids + 1], times[#ids + 1] = id, at
        end
        index.set(member, false)
        return true
      end
    end)
  end
  for i, state in ipairs(db.read('HMGET', STATES, ids)) do
    if state and #state == 8 and structUnpack('>I6', state, 2) <= times[i] then
      append(db.statesGone, ids[i])
    end
  end
end

append(script.beforeCommit, function()
  for view in pairs(unlisted) do
    list(view)
  end
end)

return removal
