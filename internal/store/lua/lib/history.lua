-- What people look at afterwards: totals, counts per minute, and recent invocations.

local index = require 'index'
local rows = require 'rows'

local history, trimmed = {}, {}

local KEPT = { I = 200, M = 1440 }

-- log adds an entry to the view of invocations ('I') or minutes ('M'). Old ones go twenty at a time.
function history.log(view, entry)
  local totals = rows.get('Totals')
  queue.ticket = queue.ticket + 1
  index.set(structPack('>c1I7', view, queue.ticket) .. cmsgpack.pack(entry), true)
  add(totals, view, 1)
  if totals[view] >= KEPT[view] + 20 and not trimmed[view] then
    for _, member in ipairs(index.range(view, nil, totals[view] - KEPT[view])) do
      index.set(member, false)
    end
    totals[view], trimmed[view] = KEPT[view], true
  end
end

-- count adds to the totals and to the present minute, which is logged when the next one begins.
function history.count(what, n)
  local totals, start = rows.get('Totals'), now - now % 60000
  if not totals.minute or totals.minute.start ~= start then
    if totals.minute then
      history.log('M', totals.minute)
    end
    totals.minute = { start = start }
  end
  add(totals.minute, what, n)
  add(totals, what, n)
end

return history
