-- Moves this queue's clock forward, for tests.
--
--   by   milliseconds

return script.transition(function()
  add(root, 'skew', request.by)
  return {}
end)
