-- Storing new jobs. Go sends them as an offer, and their bodies as the script's further arguments.
--
--   ids, places   for each job, its id and all of its place that follows the ticket
--   flows         for each job, the position of its flow's name in request.rows
--   terms         by position, for the jobs that have any: `delay` or `at`; `throttle`, the name of its row, and
--                 `window`; `debounced`; `again`, if the outbox has offered it before
--   named         some ids are a caller's, and may be taken
--   firstBody     where the bodies start in ARGV

local db = require 'db'
local gates = require 'gates'
local lanes = require 'lanes'
local moves = require 'moves'
local places = require 'places'
local rows = require 'rows'
local timers = require 'timers'

-- flows has each flow that got a job, with `due` set to when the first of them may start.
local admit = { flows = {} }

-- What is left of a job whose record is gone: its id is TAKEN, or it was DELETED and only the outbox may not use it.
admit.TAKEN, admit.DELETED = 't', 'z'

local NO_ORDER, levels, scratch = string.rep('\0', 14), {}, {}

-- taken returns the first letter of the state of each id that the queue knows.
local function taken(ids)
  local known, unmoved = {}, {}
  for i, state in ipairs(db.read('HMGET', STATES, ids)) do
    if state then
      known[ids[i]] = sub(state, 1, 1)
    else
      unmoved[#unmoved + 1] = ids[i]
    end
  end
  for i, record in ipairs(db.read('HMGET', JOBS, unmoved)) do
    known[unmoved[i]] = record and WAITING or nil
  end
  return known
end

local function flowOf(position, place)
  local job = scratch
  job.priority, job.kind, job.tenant = structUnpack('c4ss', place, 6)
  local name = 'Level:' .. job.priority .. job.kind
  local level = levels[name] or {
    row = rows.get(name), name = job.kind, kind = lanes.kind(job.kind), rank = lanes.rank(job),
    lane = places.lane(job.kind, WAITING) .. job.priority,
  }
  local flow = { row = rows.get(request.rows[position]), level = level, tenant = job.tenant, due = huge }
  levels[name], admit.flows[position] = level, flow
  lanes.keep(job, flow.row, level.row)
  return flow
end

-- holderOf returns the id of the job that keeps a new one out through its throttle or its debounce key.
-- If there is none, the new job takes the throttle, or replaces the key's waiting job.
local function holderOf(id, place, terms)
  if terms.throttle then
    local throttle = rows.get(terms.throttle)
    if (throttle.expires or 0) > now then
      return throttle.id
    end
    throttle.id = id
    timers.expire(terms.throttle, now + terms.window)
  elseif terms.debounced then
    local job = places.parse(NO_ORDER .. place .. '\0')
    local key = rows.get(places.keyGate(job))
    -- Redis had lost this job, and a newer one came meanwhile. Among its own jobs, the outbox knows the order.
    if terms.again and key.direct then
      return key.newest
    elseif key.waiting then
      moves.replace(moves.want((places.parse(key.waiting))), id)
    end
    key.newest, key.direct = id, not places.has(job, places.OUTBOX) or nil
  end
end

local function store(id, place, flow, terms, body, enqueuedAt)
  local due, ticket, level = terms.at or now + (terms.delay or 0), queue.ticket + 1, flow.level
  local state, order, member = WAITING, nil, nil
  if due > now then
    state, order = DELAYED, structPack('>c1I6I7', DELAYED, due, ticket)
    member = order .. place .. id .. '\0'
    timers.note(DELAYED, due)
  else
    local turn = lanes.join(flow.row, level.row)
    order = structPack('>c1I6I7', WAITING, turn, ticket)
    member = level.lane .. order .. place .. id .. '\0'
    lanes.notice(level.kind, WAITING, level.rank, turn, ticket, flow.tenant)
  end
  local added, records, kind = db.added, db.jobsSet, level.kind
  local a, r = #added, #records
  added[a + 1], added[a + 2], records[r + 1], records[r + 2] = '0', member, id, order .. place .. enqueuedAt .. body
  kind[state], queue[state] = (kind[state] or 0) + 1, (queue[state] or 0) + 1
  queue.ticket, queue.records = ticket, (queue.records or 0) + 1
  if terms.debounced then
    gates.enter(places.parse(member))
  end
  if due < flow.due then
    flow.due = due
  end
end

-- offer stores an offer's jobs. It returns the duplicates: each one's position, the id of the job that
-- was there first, and whether that one has the same id and has not ended.
function admit.offer(offer)
  local ids, allTerms, flows, enqueuedAt = offer.ids, offer.terms or NONE, admit.flows, structPack('>I6', now)
  local known, duplicates = offer.named and taken(ids), nil
  for i = 1, #ids do
    local id, place, terms = ids[i], offer.places[i], allTerms[i] or NONE
    local state = known and known[id]
    local holder = state and (state ~= admit.DELETED or terms.again) and id or terms ~= NONE and holderOf(id, place, terms)
    if holder then
      duplicates = duplicates or {}
      local live = state and not ENDED[state] and state ~= admit.TAKEN and state ~= admit.DELETED
      append(duplicates, { position = i - 1, id = holder, live = live })
    else
      if known then
        known[id], db.statesGone[#db.statesGone + 1] = WAITING, state and id
      end
      store(id, place, flows[offer.flows[i]] or flowOf(offer.flows[i], place), terms, ARGV[offer.firstBody + i - 1], enqueuedAt)
    end
  end
  return duplicates
end

return admit
