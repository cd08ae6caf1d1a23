-- Decides whether the caller should start another invocation.
--
--   fleet   the most invocations allowed at once

return script.transition(function()
  local wake = fleet.wake(request.fleet)
  return { wake = wake, idle = not wake }
end)
