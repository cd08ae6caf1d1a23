-- Decides whether the caller should start another invocation.
--
--   fleet, soon, unheard   as in enqueue.lua
--   failedAfter            instead, the wake that the caller was told to make failed after this many milliseconds

local fleet = require 'fleet'
local gates = require 'gates'
local index = require 'index'
local rows = require 'rows'
local script = require 'script'

local MOST_KINDS, LONGEST_PAUSE = 3000, 60000

local function hasWork()
  local soon = now + request.soon
  if (earliest(gates.dueAt(), queue[DELAYED] and queue.first[DELAYED]) or huge) <= soon then
    return true
  end
  local kinds = index.range('RKind:', nil, MOST_KINDS)
  for _, member in ipairs(kinds) do
    rows.want(sub(member, 2))
    rows.want('Rate:' .. sub(member, 2))
  end
  for _, member in ipairs(kinds) do
    local kind = rows.get(sub(member, 2))
    for state, head in pairs(not fleet.shut(sub(member, 2)) and kind.heads or NONE) do
      if kind[state] and (kind[state] > 1 or head.tenant == '' or not fleet.shut('Tenant:' .. head.tenant)) then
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
