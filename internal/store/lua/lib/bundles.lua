-- The jobs that one exchange completes share members of the index, whatever they are, since most are only ever dropped
-- again in the same order. A bundle is one state, time and ticket, and then the rest of each job's member.

local index = require 'index'
local places = require 'places'

local bundles, found = {}, {}

-- find returns the bundle that has a completed job, if there is one.
function bundles.find(job)
  local order = sub(job.member, 1, places.MARKS_AT - 1)
  if not found[order] then
    local member = index.range(job.state, order, 1)[1] or ''
    found[order] = { member = sub(member, 1, #order) == order and member or '' }
  end
  return string.find(found[order].member, sub(job.member, places.MARKS_AT), 1, true) and found[order]
end

function bundles.remove(job)
  local bundle = job.bundle
  local first, last = string.find(bundle.member, sub(job.member, places.MARKS_AT), 1, true)
  index.set(bundle.member, false)
  bundle.member, job.bundle = sub(bundle.member, 1, first - 1) .. sub(bundle.member, last + 1), nil
  index.set(bundle.member, #bundle.member >= places.MARKS_AT)
end

return bundles
