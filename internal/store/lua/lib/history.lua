-- What people look at afterwards: entries in a job's history, recent invocations, counts per minute.

local INVOCATIONS_KEPT, MINUTES_KEPT, INTERRUPTED_KEPT = 200, 1440, 50

-- event packs an entry that a script adds to a job's note.
function history.event(ending, entry)
  entry.ending, entry.at = ending, entry.at or now
  return cmsgpack.pack(entry)
end

local function push(key, entry, kept)
  db.write('LPUSH', key, cmsgpack.pack(entry))
  db.write('LTRIM', key, 0, kept - 1)
end

-- count adds to the present minute, which lives in the queue's row until the next one begins.
function history.count(what, n)
  local start = now - now % 60000
  if not root.minute or root.minute.start ~= start then
    if root.minute then
      push(MINUTES, root.minute, MINUTES_KEPT)
    end
    root.minute = { start = start }
  end
  add(root.minute, what, n)
  add(root.totals, what, n)
end

function history.moved(group)
  if group.state == COMPLETED then
    history.count('completed', group.count)
  elseif group.state == FAILED then
    history.count('failed', group.count)
  elseif group.state == CANCELLED then
    history.count('cancelled', group.count)
    root.unannounced = true
  end
end

-- died marks a lock's invocation as dead, with the first of the jobs that it held.
function history.died(lock, held)
  local ids = {}
  for _, group in ipairs(held) do
    appendAll(ids, #ids < INTERRUPTED_KEPT and groups.ids(group) or NONE)
  end
  lock.about.stopped, lock.about.interrupted = 'died', { unpack(ids, 1, min(#ids, INTERRUPTED_KEPT)) }
end

-- invocation records a lock's invocation as ended, unless it never claimed a job.
function history.invocation(lock)
  if lock.about and lock.about.claimed then
    push(INVOCATIONS, lock.about, INVOCATIONS_KEPT)
  end
end
