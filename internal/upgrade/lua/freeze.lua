-- Stops old runners from claiming. Once none of them holds a job, it raises the version, which refuses all old code.
--
--   step   the token of the conversion's first step

local rows = require 'rows'
local script = require 'script'

-- Above 1, so old code is refused, and below 2, so new code can only enqueue.
local CONVERTING = 1.5

-- Format 1 claims nothing from a scope that is held, and never holds or releases a whole queue. So unlike a pause, a hold
-- leaves the user's own pause alone and outlasts a resume. It runs out if the deploy is rolled back before the version is raised.
local HOLD = 10 * 60 * 1000

local function anyJobRuns(old)
  for token, lease in pairs(old.locks or NONE) do
    if lease.expires > now and (rows.get('lock:' .. token).held or NONE)[1] then
      return true
    end
  end
end

local old = rows.get('queue')
rows.get('Queue').skew = old.skew
script.duringUpgrade = true

return script.change(function()
  local format = rows.get('format')
  if format.version ~= 1 then
    return { refused = true }
  elseif anyJobRuns(old) then
    old.heldUntil = now + HOLD
    return { harmless = true, waits = true }
  end
  format.version, format.step, format.frozenAt, format.ticket = CONVERTING, request.step, now, queue.ticket
  -- This leaves room for a ticket for each old job, below those of all the jobs that are enqueued from now on.
  queue.ticket = queue.ticket + (old.records or 0) + 1
  return { harmless = true }
end)
