-- Returns those of some jobs that exist. The reply is followed by their ids, records and states.
--
--   ids

local families = require 'families'
local locks = require 'locks'
local script = require 'script'

return script.query(function()
  local ids, records, states, keys, holders = {}, {}, {}, {}, nil
  for i, job in ipairs(locks.find(request.ids)) do
    ids[i], records[i], states[i] = job.id, job.record, job.value
    keys[job.parent], keys[job.family] = keys[job.parent] or false, true
    local lock = job.held and locks.holderOf(job)
    if lock then
      holders = holders or {}
      holders[job.id] = { invocation = lock.about.id, progress = lock.progress }
    end
  end
  return { families = families.show(keys), holders = holders }, ids, records, states
end)
