-- Returns a page of the cancelled jobs that no runner's hook has been given yet.
--
--   limit

return script.transition(function()
  local read = groups.reader(groups.byTime(CANCELLED, ''), root.announced and root.announced.key)
  local tooNew = false
  -- More jobs may yet be cancelled within this millisecond, and sort before the cursor.
  local function settled(wanted)
    local group = read(wanted)
    tooNew = group and group.at >= now
    return not tooNew and group or nil
  end
  local shown, cursor, more = pages.fill(settled, root.announced, request.limit)
  root.announced, root.unannounced = cursor, more or tooNew or nil
  return { groups = shown, more = root.unannounced }
end)
