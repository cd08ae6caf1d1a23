-- Decides whether the caller should start another invocation.
--
--   fleet, soon, unheard   as in enqueue.lua
--   failedAfter            instead, the wake that the caller was told to make failed after this many milliseconds

local fleet = require 'fleet'
local gates = require 'gates'
local index = require 'index'
local lanes = require 'lanes'
local places = require 'places'
local rows = require 'rows'
local script = require 'script'

local MOST_KINDS, LONGEST_PAUSE = 3000, 60000

-- startable reports whether a lane has a job that could start. Among many jobs, one is taken to.
local function startable(name, kind, state)
  local only = kind[state] == 1 and index.range(places.lane(name, state), nil, 1)[1]
  local tenant = only and places.tenantGate((places.parse(only)))
  return kind[state] and not (tenant and fleet.shut(tenant))
end

local function hasWork()
  if (earliest(gates.dueAt(), queue[DELAYED] and queue.first[DELAYED]) or huge) <= now + request.soon then
    return true
  end
  local kinds = lanes.count(queue) > 0 and index.range('RKind:', nil, MOST_KINDS) or NONE
  for i, member in ipairs(kinds) do
    kinds[i] = sub(member, 2)
    rows.want(kinds[i])
    rows.want('Rate:' .. kinds[i])
  end
  for _, row in ipairs(kinds) do
    for _, state in ipairs(fleet.shut(row) and NONE or { WAITING, CUT_OFF, SUSPECT }) do
      if startable(sub(row, #'Kind:' + 1), rows.get(row), state) then
        return true
      end
    end
  end
end

return script.change(function()
  if not request.failedAfter then
    local wake = fleet.wake(hasWork)
    return { wake = wake, refused = not wake }
  end
  -- Callers wait for a wake. Pausing ten times as long as it took, and twice that after each
  -- further failure, keeps a slow waker from taking more than a tenth of their time.
  add(queue, 'failedWakes', 1)
  queue.wakingUntil = now + min(request.failedAfter * 5 * 2 ^ min(queue.failedWakes, 16), LONGEST_PAUSE)
  return {}
end)
