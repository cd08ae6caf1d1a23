-- Frees a chunk of the ids of jobs that retention has dropped. Go calls it until `more` is false.

local removal = require 'removal'
local script = require 'script'

return script.change(function()
  removal.bury(removal.TOMBSTONES, 2 ^ 48)
  return { more = queue.first[removal.TOMBSTONES] ~= nil, harmless = true }
end)
