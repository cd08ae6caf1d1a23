-- The index is one sorted set, ordered by bytes. Members that share a prefix form a view,
-- which stands in for the key per kind, tenant or parent that a script could not declare.

local indexChanges, changedViews = {}, {}

-- set adds or removes a member of a view. Changes are written together, when that view is next read.
function index.set(view, rest, present)
  indexChanges[view .. rest] = present
  changedViews[view] = true
end

-- touch notes a change under a prefix that spans several views.
function index.touch(prefix)
  changedViews[prefix] = true
end

function index.flush()
  records.flush()
  local added, removed = {}, {}
  for member, present in pairs(indexChanges) do
    if present then
      append(added, '0')
      append(added, member)
    else
      append(removed, member)
    end
  end
  indexChanges, changedViews = {}, {}
  db.writeAll('ZREM', INDEX, removed)
  db.writeAll('ZADD', INDEX, added)
end

-- range returns members of a view that come after `from`, or before it when going backwards.
function index.range(view, from, limit, backwards)
  if changedViews[view] then
    index.flush()
  end
  local first = '[' .. view
  local beyond = '(' .. string.sub(view, 1, -2) .. string.char(string.byte(view, -1) + 1)
  from = from and '(' .. from
  if backwards then
    return redis.call('ZREVRANGEBYLEX', INDEX, from or beyond, first, 'LIMIT', '0', limit)
  end
  return redis.call('ZRANGEBYLEX', INDEX, from or first, beyond, 'LIMIT', '0', limit)
end
