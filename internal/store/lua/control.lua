-- Does one of lib/actions.lua to one job. The reply's `result` is 'done', 'missing' or 'refused'.
--
--   action, id

local function free(id)
  local place = records.read(STATES, { id })[1]
  if not place or string.sub(place, 1, 1) ~= TAKEN then
    return false
  end
  records.deleteStates({ id })
  return true
end

return script.transition(function()
  local action = request.action
  local group, seq, lock = jobs.find(request.id)
  if not group then
    return { result = action == 'delete' and free(request.id) and 'done' or 'missing' }
  elseif not actions.allows(action, group) then
    return { result = 'refused', state = group.state }
  elseif lock then
    locks.cancel(lock, seq)
  else
    actions[action](groups.take(group, seq, 1), 'cancelled by a caller')
  end
  return { result = 'done', pending = families.sweeping }
end)
