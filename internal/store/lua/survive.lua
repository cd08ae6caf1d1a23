-- Notes that a runner lost its lock but not its life, so that the loss is not held against its jobs.
--
--   names   the lock's token, and the ids of its jobs. The ids count at their next recovery, since
--           another invocation may have recovered this lock already.

local rows = require 'rows'
local script = require 'script'
local timers = require 'timers'

local LIFE = 24 * 3600 * 1000

return script.change(function()
  for _, name in ipairs(request.names) do
    rows.want('Survived:' .. name)
  end
  for _, name in ipairs(request.names) do
    timers.expire('Survived:' .. name, now + LIFE)
  end
  return { harmless = true }
end)
