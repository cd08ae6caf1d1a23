-- Moves this queue's clock, for tests. Only a queue without jobs can go back in time.
--
--   by   milliseconds

local script = require 'script'

return script.change(function()
  add(queue, 'skew', request.by)
  queue.ticket = request.by < 0 and not queue.records and 0 or queue.ticket
  return {}
end)
