-- Moves the mark up to which a runner's hook has been given the cancelled jobs. Of runners that race, one wins.
--
--   was          the ticket that Go saw as the mark
--   ticket, at   the new mark

local script = require 'script'

return script.change(function()
  if (queue.announced or 0) ~= request.was then
    return { refused = true }
  end
  queue.announced, queue.announcedAt = request.ticket, request.at
  return { count = 1 }
end)
