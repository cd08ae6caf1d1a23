-- Decides whether the caller should start another invocation.
--
--   fleet    the most invocations allowed at once
--   failed   instead, the wake that the caller was told to make has failed, so none is on its way

return script.transition(function()
  if request.failed then
    root.wakingUntil = nil
    return {}
  end
  local wake = fleet.wake(request.fleet)
  return { wake = wake, idle = not wake }
end)
