-- A row can ask to be looked at again. WORK timers may make jobs runnable and so count
-- as "next due"; CHORE timers only tidy up, whenever an invocation happens to come by.

timers.WORK, timers.CHORE = 'W', 'C'

-- set keeps the more urgent of the row's present timer and this one.
function timers.set(name, at, view)
  local row = rows.get(name)
  if row.timer then
    local oldView, oldAt = struct.unpack('>c1I6', row.timer)
    if oldView == view and oldAt <= at or oldView ~= view and view == timers.CHORE then
      return
    end
    index.set(oldView, sortable(oldAt) .. name, false)
  end
  row.timer = view .. sortable(at)
  index.set(view, sortable(at) .. name, true)
  root.first[view] = earliest(root.first[view], at)
end

-- expire has a row deleted once a time has passed. Keys never have a TTL, which would let Redis evict them.
function timers.expire(name, at)
  rows.get(name).expires = at
  timers.set(name, at, timers.CHORE)
end

-- waiting returns a chunk of the rows that have a timer in a view, and where the next chunk starts, if there is one.
function timers.waiting(view, from)
  local members, names = index.range(view, from, CHUNK_GROUPS), {}
  for i, member in ipairs(members) do
    names[i] = string.sub(member, 8)
  end
  return names, members[CHUNK_GROUPS]
end

local function ring(name)
  local row = rows.get(name)
  row.timer = nil
  if row.sweep then
    return families.continueSweep(row)
  elseif not row.expires then
    limits.reconsider(name)
  elseif row.expires <= now then
    rows.delete(name)
  else
    timers.set(name, row.expires, timers.CHORE)
  end
end

-- run rings one chunk of a view's due timers.
function timers.run(view)
  if (root.first[view] or huge) > now then
    return
  end
  local members, due = index.range(view, nil, CHUNK_GROUPS + 1), {}
  root.first[view] = nil
  for i, member in ipairs(members) do
    local at = struct.unpack('>I6', member, 2)
    if at > now or i > CHUNK_GROUPS then
      root.first[view] = at
      break
    end
    append(due, member)
    rows.want(string.sub(member, 8))
  end
  local effort = 0
  for _, member in ipairs(due) do
    if effort >= CHUNK_GROUPS then
      root.first[view] = now
      break
    end
    index.set(view, string.sub(member, 2), false)
    effort = effort + (ring(string.sub(member, 8)) or 1)
  end
end
