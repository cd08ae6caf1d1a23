-- Admitting new jobs: duplicates, throttles and debounces.

-- standing returns what the queue knows of each named id: 'live', 'ended', 'deleted', or nothing.
local function standing(batches)
  local ids, unmoved, known = {}, {}, {}
  for _, batch in ipairs(batches) do
    appendAll(ids, batch.named and batch.ids or NONE)
  end
  if #ids == 0 then
    return known
  end
  for i, place in ipairs(records.read(STATES, ids)) do
    local state = place and string.sub(place, 1, 1)
    if not state then
      append(unmoved, ids[i])
    else
      known[ids[i]] = state == DELETED and 'deleted' or (ENDED[state] or state == TAKEN) and 'ended' or 'live'
    end
  end
  for i, record in ipairs(records.read(JOBS, unmoved)) do
    known[unmoved[i]] = record and 'live' or nil
  end
  return known
end

local function throttleRow(batch)
  return batch.throttle and 'throttle:' .. batch.kind .. '\0' .. batch.throttle
end

-- throttled returns the job that holds the batch's throttle, or else takes the throttle.
local function throttled(batch)
  local name = throttleRow(batch)
  local throttle = rows.get(name)
  if (throttle.expires or 0) > now then
    return throttle.id
  end
  throttle.id = batch.ids[1]
  timers.expire(name, now + batch.window)
end

-- superseded returns the job that has replaced a debounced one while Redis had lost it.
-- Among its own jobs, the outbox knows the order.
local function superseded(batch)
  local key = batch.again and batch.debounce and rows.get(batch.group.keyRow)
  return key and not key.fromOutbox and key.newest
end

local function debounce(batch)
  local key = rows.get(batch.group.keyRow)
  if key.waiting then
    local older = groups.unpack(key.waiting)
    actions.cancel(groups.take(older, older.seq, 1), 'replaced by job ' .. batch.ids[1])
  end
  key.newest, key.fromOutbox = batch.ids[1], batch.outbox
end

function jobs.prepareAll(batches)
  for _, batch in ipairs(batches) do
    jobs.prepare(batch)
    rows.want(throttleRow(batch))
  end
end

-- admit stores prepared batches. It returns the duplicates, by position among all the jobs, and when the
-- first new job is due. A throttled or debounced batch has one job. `again` marks a repeated offer from
-- the outbox, which a deleted id refuses too.
function jobs.admit(batches)
  local known, duplicates, position, due = standing(batches), {}, 0, nil
  for _, batch in ipairs(batches) do
    local ids, bodies = batch.ids, batch.bodies
    if batch.named or batch.throttle then
      local reused = {}
      ids, bodies = {}, {}
      for i, id in ipairs(batch.ids) do
        local taken = known[id] and (known[id] ~= 'deleted' or batch.again)
        local holder = taken and id or batch.throttle and throttled(batch) or superseded(batch)
        if holder then
          append(duplicates, { position = position + i - 1, id = holder, live = known[id] == 'live' })
        else
          append(reused, known[id] and id or nil)
          append(ids, id)
          append(bodies, batch.bodies[i])
          known[id] = 'live'
        end
      end
      records.deleteStates(reused)
    end
    if #ids > 0 then
      if batch.debounce then
        debounce(batch)
      end
      due = earliest(due, jobs.add(batch, ids, bodies))
    end
    position = position + #batch.ids
  end
  return duplicates, due
end
