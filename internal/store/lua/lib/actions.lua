-- What a caller can do to jobs. Each action takes a group that is in no view.

function actions.cancel(group, reason)
  jobs.move(group, CANCELLED, nil, nil, history.event('cancelled', { error = reason }))
end

function actions.promote(group)
  jobs.move(group, WAITING)
end

-- A retried parent first has its failed children retried, and waits for them.
function actions.retry(group)
  local event = history.event('retried', {})
  group.cut, group.deaths, group.solo = nil, nil, nil
  if not group.family then
    return jobs.move(group, WAITING, nil, nil, event)
  end
  local family = families.get(group.seq)
  family.failure, family.reading = nil, nil
  families.sweep(group.seq, 'retry')
  jobs.move(group, WAITING_CHILDREN, nil, nil, event)
end

-- A live job is cancelled first, so that its parent and its children learn of it.
-- A job from the outbox leaves a tombstone, or the outbox would offer it again.
function actions.delete(group)
  if not ENDED[group.state] then
    actions.cancel(group, 'deleted')
    groups.take(group, group.seq, group.count)
  end
  group.at = group.outbox and now or group.at
  jobs.remove(group, group.outbox and DELETED)
end

-- allows reports whether an action applies to a group in its present state.
function actions.allows(action, group)
  if action == 'cancel' then
    return not ENDED[group.state]
  elseif action == 'promote' then
    return group.state == DELAYED
  elseif action == 'retry' then
    return group.state == FAILED or group.state == CANCELLED
      or group.state == COMPLETED and group.family and families.get(group.seq).failed
  end
  return group.state ~= ACTIVE
end
