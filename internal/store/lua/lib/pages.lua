-- Groups as Go sees them, and pages of them.

local PAGE_BYTES = 4 * 1024 * 1024

-- show describes a group. A reply's `groups` are sent with their jobs' records and notes.
function pages.show(group, lock)
  local family = group.family and families.get(group.seq)
  local progress = lock and lock.progress
  return {
    state = group.state, at = group.at, seq = group.seq, ids = group.ids, noted = group.noted > 0 or nil,
    kind = group.kind, tenant = group.tenant, priority = group.priority,
    parent = group.parent and families.get(group.parent).id,
    family = family and {
      made = family.made, completed = family.completed, failed = family.failed, allMade = family.allMade,
      cursor = family.cursor, reading = family.reading, failure = family.failure,
    },
    invocation = lock and lock.about.id,
    progress = progress and #progress > 0 and progress or nil,
  }
end

-- contents returns the records of shown groups' jobs, and the states of those that have notes.
function pages.contents(shown)
  local ids, noted = {}, {}
  for _, group in ipairs(shown) do
    local groupIds = cmsgpack.unpack(group.ids)
    appendAll(ids, groupIds)
    appendAll(noted, group.noted and groupIds or NONE)
  end
  return db.readAll(JOBS, ids), db.readAll(STATES, noted)
end

-- fill takes up to `limit` jobs from read(), which gives groups with sort keys. It returns them shown,
-- a cursor after the last of them, and whether more follow. A cursor names a sort key and the jobs
-- seen from there on, so that it stays right when their group is split between two pages.
function pages.fill(read, cursor, limit, backwards)
  local shown, bytes = {}, PAGE_BYTES
  while true do
    local group = read(max(limit, 1))
    if not group then
      return shown, cursor, false
    end
    local from, to = group.seq, group.seq + group.count
    local continues = cursor and from < cursor.to and to > cursor.from
    if continues and backwards then
      to = cursor.from
    elseif continues then
      from = cursor.to
    end
    if from < to then
      local count = min(to - from, limit, ceil(bytes / (group.size + group.noted + 1)))
      if count <= 0 then
        return shown, cursor, true
      end
      local first = backwards and to - count or from
      append(shown, pages.show(groups.slice(group, first, first + count), group.lock))
      limit, bytes = limit - count, bytes - count * (group.size + group.noted)
      if backwards then
        cursor = { key = string.sub(group.sortKey, 1, -7) .. sortable(first), from = first, to = group.seq + group.count }
      else
        cursor = { key = group.sortKey, from = group.seq, to = first + count }
      end
      if count < to - from then
        return shown, cursor, true
      end
    end
  end
end
