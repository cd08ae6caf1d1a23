-- Returns the queue's counts and settings. Its cost grows with kinds, not with jobs.

-- How many lanes and priorities are looked at to find the oldest waiting job.
local PROBES = 500

local function counts(row)
  return {
    waiting = row[WAITING], delayed = row[DELAYED], active = row[ACTIVE], waitingChildren = row[WAITING_CHILDREN],
    completed = row[COMPLETED], failed = row[FAILED], cancelled = row[CANCELLED],
  }
end

local function kinds()
  local listed, names, handlers = {}, {}, rows.get('handlers')
  for _, known in ipairs({ rows.get('kinds'), handlers }) do
    for name in pairs(known) do
      names[name] = true
      rows.want('kind:' .. name)
    end
  end
  for name in pairs(names) do
    local kind = rows.get('kind:' .. name)
    append(listed, {
      name = name, counts = counts(kind), paused = kind.paused, heldUntil = kind.heldUntil,
      expect = kind.expect, handled = (handlers[name] or NONE).seen,
    })
  end
  return listed
end

local function named(row)
  local listed = {}
  for name, entry in pairs(row) do
    entry.name = name
    append(listed, entry)
  end
  return listed
end

for _, name in ipairs({ 'kinds', 'handlers', 'limits', 'paused', 'schedules' }) do
  rows.want(name)
end

return script.query(function()
  local pausedTenants = {}
  for tenant in pairs(rows.get('paused')) do
    append(pausedTenants, tenant)
  end
  table.sort(pausedTenants)
  return {
    pausedTenants = pausedTenants,
    counts = counts(root), totals = root.totals, paused = root.paused, seen = root.seen, ticked = root.ticked, fleet = fleet.size(),
    oldest = lanes.oldest(PROBES), nextDue = root[DELAYED] and root.first[DELAYED], kinds = kinds(),
    limits = named(rows.get('limits')), schedules = named(rows.get('schedules')),
  }
end)
