-- Returns a page of jobs: those in a state, or a parent's children.
--
--   state, kind     kind may be '', for all
--   parent, which   the parent's id, and 'live', 'ended' or 'failed'
--   cursor, limit, backwards

local function activeGroups(matches)
  local active = {}
  for _, lock in pairs(locks.all()) do
    for _, group in ipairs(locks.held(lock)) do
      group.lock, group.sortKey = lock, sortable(group.seq)
      append(active, matches(group) and group or nil)
    end
  end
  return active
end

-- merged reads filed groups, if there is a view, and active ones, in the order of their sequence numbers.
local function merged(view, active)
  local cursor = request.cursor
  local read = view and groups.reader(view, cursor and view .. sortable(max(cursor.to - GROUP_JOBS, 0)))
  local filed = nil
  table.sort(active, function(a, b) return a.seq > b.seq end)
  if cursor then
    cursor.from = 0 -- in this order, every job before the cursor has been seen
  end
  return function(wanted)
    filed = filed or read and read(wanted)
    if active[1] and (not filed or active[#active].seq < filed.seq) then
      return table.remove(active)
    end
    local group = filed
    filed = nil
    return group
  end
end

local function reader()
  local from = request.cursor and request.cursor.key
  if request.parent then
    local parent = records.describe(request.parent)
    if not parent then
      return nil
    end
    local function isChild(group) return group.parent == parent.seq end
    return merged(groups.byParent(parent.seq, request.which), request.which == 'live' and activeGroups(isChild) or {})
  elseif request.state == ACTIVE then
    return merged(nil, activeGroups(function(group) return request.kind == '' or group.kind == request.kind end))
  end
  local view = groups.byTime(request.state, request.kind)
  return (groups.reader(view, from and string.sub(from, 1, #view) == view and from or nil, request.backwards))
end

return script.query(function()
  local read = reader()
  if not read then
    return { result = 'missing' }
  end
  local shown, cursor, more = pages.fill(read, request.cursor, request.limit, request.backwards)
  return { groups = shown, cursor = cursor, more = more }
end)
