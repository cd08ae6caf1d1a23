-- A schedule's row has its expression (`spec`), its job's `kind`, when it was first seen (`since`), when it is `next`
-- due, until when nothing was due (`checked`), and when it `last` fired `lastJob`. Go works out the times.

local index = require 'index'
local rows = require 'rows'
local timers = require 'timers'

local schedules = {}

-- A schedule that no runner has declared for this long was removed from the code.
local FORGOTTEN = 90 * 24 * 3600 * 1000

function schedules.get(name)
  return rows.get('Schedule:' .. name)
end

function schedules.check(name, checked)
  schedules.get(name).checked = checked
  index.list('Schedule:' .. name, schedules.get(name), true)
  timers.expire('Schedule:' .. name, now + FORGOTTEN)
end

-- due returns those of a runner's schedules that are due, new or changed, and when the first of the others is due.
function schedules.due(specs)
  local due, first = nil, nil
  for name, spec in pairs(specs) do
    local stored = schedules.get(name)
    local isDue = stored.spec ~= spec or stored.next <= now
    if stored.spec then
      schedules.check(name, isDue and stored.checked or now)
    end
    if not isDue then
      first = earliest(first, stored.next)
    else
      due = due or {}
      append(due, { name = name, spec = stored.spec, next = stored.next, checked = stored.checked, since = stored.since })
    end
  end
  return due, first
end

return schedules
