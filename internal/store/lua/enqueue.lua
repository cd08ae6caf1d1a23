-- Stores new jobs: all of them or, on a full Redis, none.
--
--   batches   see lib/admit.lua; with none, the script only asks whether Redis is full
--   fleet     if set, the most invocations allowed at once; `wake` in the reply asks Go to start one
--   soon      how far ahead a delayed job is still worth a wake

db.admitting = true
local batches = request.batches or NONE
jobs.prepareAll(batches)

return script.transition(function()
  local duplicates, due = jobs.admit(batches)
  local wake = request.fleet and due and due <= now + request.soon and not root.paused and fleet.wake(request.fleet)
  return { duplicates = duplicates, wake = wake }
end)
