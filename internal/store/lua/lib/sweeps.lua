-- A sweep is work on all of a parent's children. A timer carries it on, a chunk per script.

-- sweep starts to 'cancel' a family's live children, 'retry' its failed ones, or 'drop' it with its parent.
function families.sweep(seq, how)
  local family = families.get(seq)
  if family.id and family.sweep ~= 'drop' then
    family.sweep, family.sweptTo, family.halted = how, nil, how ~= 'retry' or nil
    families.sweeping = true
    timers.set(families.row(seq), now, timers.WORK)
  end
end

-- A child that retention still keeps outlives its parent, so that no failure goes unseen.
local function release(child)
  if child.retired then
    return jobs.remove(child)
  end
  child.parent = nil
  groups.file(child)
end

-- continueSweep does one chunk of a sweep and returns about how many groups' worth of work that was.
function families.continueSweep(family)
  local effort = 4
  local function drain(which, act)
    local view = groups.byParent(family.seq, which)
    return groups.drain(view, function(child)
      effort = effort + 1 + child.count / 10
      family.sweptTo = family.sweep == 'retry' and child.seq + child.count or nil
      act(child)
    end, { from = family.sweptTo and view .. sortable(family.sweptTo) })
  end

  local name, unfinished = families.row(family.seq), nil
  if family.sweep == 'retry' then
    unfinished = drain('failed', actions.retry)
  else
    unfinished = drain('live', function(child) actions.cancel(child, 'cancelled with its parent') end)
      or family.sweep == 'drop' and drain('ended', release)
  end
  if unfinished then
    timers.set(name, now, timers.WORK)
  elseif family.sweep == 'drop' then
    rows.delete(name)
  else
    family.sweep, family.sweptTo = nil, nil
    families.touch(family)
  end
  return effort
end
