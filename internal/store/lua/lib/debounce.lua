-- Admitting a job that has a debounce key.

local gates = require 'gates'
local lanes = require 'lanes'
local moves = require 'moves'
local places = require 'places'
local rows = require 'rows'

local debounce = {}

local NO_ORDER = string.rep('\0', places.MARKS_AT - 1)

-- replace makes a new job its key's newest, and cancels the one that waits. If the new job is itself
-- out of date, it returns the id of the newer one instead.
function debounce.replace(id, place, again)
  local job = places.parse(NO_ORDER .. place .. '\0')
  local key = rows.get(places.keyGate(job))
  -- Redis had lost this job, and a newer one came meanwhile. Among its own jobs, the outbox knows the order.
  if again and key.direct then
    return key.newest
  elseif key.waiting then
    moves.replace(moves.want((places.parse(key.waiting))), id)
  end
  lanes.kind(job.kind).keyed, key.newest, key.direct = true, id, not places.has(job, places.OUTBOX) or nil
end

-- stored tells the key where its newest job stands.
function debounce.stored(member)
  gates.enter((places.parse(member)))
end

return debounce
