-- Views that are sorted by time. A member is the view's letter, the time in six bytes, and anything else.
-- queue.first has a time no later than each view's first, so a duty that is not due costs no command.

local index = require 'index'
local rows = require 'rows'

local timers, firstAdded = { EXPIRY = 'E' }, {}

-- note must be told of every member that is added to such a view.
function timers.note(view, at)
  if at < (firstAdded[view] or huge) then
    firstAdded[view], queue.first[view] = at, min(at, queue.first[view] or huge)
  end
end

function timers.add(view, at, rest)
  index.set(structPack('>c1I6', view, at) .. rest, true)
  timers.note(view, at)
end

function timers.due(view, by)
  return (queue.first[view] or huge) <= by
end

-- take offers a view's members, oldest first, to takes(member, time), until that returns false.
-- Those that it took are removed. `expected` is about how many those will be.
function timers.take(view, expected, takes)
  local after, limit = nil, expected + 1
  repeat
    local members = index.range(view, after, limit)
    for i = 1, #members do
      local at = structUnpack('>I6', members[i], 2)
      if not takes(members[i], at) then
        index.removeFirst(members, i - 1, true)
        queue.first[view] = earliest(at, firstAdded[view])
        return
      end
    end
    index.removeFirst(members, #members, true)
    after, limit = members[limit], min(16 * limit, CHUNK_JOBS)
  until not after
  queue.first[view] = firstAdded[view]
end

-- ring removes up to `limit` of a view's members that are due by a time, and returns what follows their times.
function timers.ring(view, by, limit)
  local rung = {}
  if timers.due(view, by) then
    timers.take(view, min(limit, 16), function(member, at)
      if at <= by and #rung < limit then
        append(rung, sub(member, 8))
        return true
      end
    end)
  end
  return rung
end

-- expire has a row deleted some time after `at`. A TTL would let Redis evict the whole hash.
function timers.expire(name, at)
  local row = rows.get(name)
  if not row.timed then
    timers.add(timers.EXPIRY, at, name)
  end
  row.timed, row.expires = true, at
end

return timers
