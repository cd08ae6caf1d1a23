-- Returns one job, if it exists.
--
--   id

return script.query(function()
  local group, seq, lock = jobs.find(request.id)
  return { groups = { group and pages.show(groups.slice(group, seq, seq + 1), lock) } }
end)
