-- Reads rows and ranges of the index, all at one moment, for Go to interpret.
-- The reply is followed by the rows, and by the members of each range.
--
--   rows     their names
--   ranges   each with `view`, `after`, `limit` and `backwards`
--   probes   if set, the reply has when the `oldest` waiting job became ready; see lanes.oldest

local index = require 'index'
local lanes = require 'lanes'
local rows = require 'rows'
local script = require 'script'

return script.query(function()
  local lists = { {} }
  for i, name in ipairs(request.rows or NONE) do
    lists[1][i] = rows.bytes(name)
  end
  for i, range in ipairs(request.ranges or NONE) do
    lists[i + 1] = index.range(range.view, range.after, range.limit, range.backwards)
  end
  return { ticket = queue.ticket, oldest = lanes.oldest(request.probes or 0) }, unpack(lists)
end)
