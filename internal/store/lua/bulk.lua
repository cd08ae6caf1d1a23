-- Does one of lib/actions.lua to a chunk of the jobs in one state. Go calls it until `more` is false.
--
--   action, state, kind   kind may be '', for all
--   before                leave jobs that ended after this time, so that one which fails again is not retried twice
--
-- The state TAKEN, with the action 'delete', frees the ids of jobs that retention has dropped.

return script.transition(function()
  local count, tombstones, reached = 0, {}, false
  local before, total = request.before or now, root[request.state]
  local function share(group)
    reached = ENDED[group.state] and group.at > before
    return reached and 0 or group.count
  end
  local function act(group)
    if group.state == TAKEN then
      return append(tombstones, group)
    end
    count = count + group.count
    actions[request.action](group, 'cancelled by a caller')
  end

  local left = groups.drain(groups.byTime(request.state, request.kind), act, { share = share })
  upkeep.bury(tombstones)
  return { count = count, total = total, more = left ~= nil and not reached, pending = families.sweeping }
end)
