-- A lock covers all that one invocation holds of this queue. The row Locks has each lock's expiry, by token, so
-- finding an expired one costs no command. The rest is in the row of the lock's caller:
--
--   about      the invocation's entry in the history
--   cancel     the tickets of its jobs that a caller has cancelled
--   progress   what its handlers reported, which is opaque here
--   claimedAt  where the last claim starts in the row's annex, which has the members of all the jobs that it holds

local bundles = require 'bundles'
local db = require 'db'
local places = require 'places'
local rows = require 'rows'

local locks = {}

function locks.row(token)
  return 'Caller:' .. token
end

function locks.held(token)
  return rows.bytes(rows.annex(locks.row(token))) or ''
end

-- holderOf returns the row of the lock that holds a job. No two jobs have the same turn and ticket.
function locks.holderOf(job)
  local order, tokens = structPack('>c1I6I7', job.state, job.at, job.ticket), rows.get('Locks')
  for token in pairs(tokens) do
    rows.want(locks.row(token))
    rows.want(rows.annex(locks.row(token)))
  end
  for token in pairs(tokens) do
    if string.find(locks.held(token), order, 1, true) then
      return rows.get(locks.row(token))
    end
  end
end

-- check looks jobs up in the index. One that has no member of its own is `held` by a lock, is in a `bundle`,
-- or is `retired`, which means that only its parent keeps it.
function locks.check(jobs)
  local members = {}
  for i, job in ipairs(jobs) do
    members[i] = job.member
  end
  for i, filed in ipairs(db.read('ZMSCORE', INDEX, members)) do
    local job = jobs[i]
    if not filed then
      job.bundle = ENDED[job.state] == 'completed' and bundles.find(job)
      job.held, job.retired = places.IN_LINE[job.state], ENDED[job.state] and not job.bundle
    end
  end
  return jobs
end

-- find returns the jobs that have these ids, each with its `record` and its stored `value` of STATES, if any.
function locks.find(ids)
  local jobs, states = {}, db.read('HMGET', STATES, ids)
  for i, record in ipairs(db.read('HMGET', JOBS, ids)) do
    if record then
      local text = states[i] or record
      local place = sub(text, 1, places.length(text))
      local job = places.parse(place .. ids[i] .. '\0')
      job.member, job.record, job.value = places.member(job, place), record, states[i]
      append(jobs, job)
    end
  end
  return locks.check(jobs)
end

return locks
