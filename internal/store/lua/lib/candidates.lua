-- Which of several lanes is next. A candidate is a lane's name, kind, class, head and kind's row.

-- open returns the lanes that the runner handles and that no pause or limit blocks,
-- and when the first blocked one opens.
function lanes.open(want)
  local handled, open, opens = {}, {}, nil
  for name, head in pairs(root.heads) do
    local kind = string.sub(name, 1, -3)
    if want.kinds[kind] then
      append(handled, { name = name, kind = kind, class = string.sub(name, -1), head = head, scope = 'kind:' .. kind })
      rows.want('kind:' .. kind)
    end
  end
  for _, lane in ipairs(handled) do
    local room, at = limits.room('queue')
    if room > 0 then
      room, at = limits.room(lane.scope)
    end
    lane.kindRow, opens = rows.get(lane.scope), earliest(opens, at)
    if room > 0 then
      append(open, lane)
    end
  end
  return open, opens
end

-- precedes orders lanes by priority, then by whose tenant was served longest ago, then by who was ready first.
local function precedes(a, b)
  if a.priority ~= b.priority then
    return a.priority > b.priority
  elseif a.served ~= b.served then
    return a.served < b.served
  end
  return a.since < b.since or a.since == b.since and a.seq < b.seq
end

function lanes.best(candidates)
  local chosen = nil
  for i = 1, #candidates do
    local lane = candidates[i]
    if not lane.done and (not chosen or precedes(lane.head, chosen.head)) then
      chosen = lane
    end
  end
  return chosen
end

-- markServed sends a tenant to the back, in all lanes that it heads.
function lanes.markServed(lane, tenant)
  add(root, 'served', 1)
  for _, head in pairs(root.heads) do
    if head == lane.head or head.tenant == tenant then
      head.served = root.served
    end
  end
end

-- contested reports whether lanes are headed by different tenants, or have been. If not, there are no turns to keep.
function lanes.contested(candidates)
  for _, lane in ipairs(candidates) do
    if lane.head.tenant ~= candidates[1].head.tenant or lane.head.served ~= candidates[1].head.served then
      return true
    end
  end
  return false
end

-- outlook returns about how many milliseconds of runnable work are left for a runner with these kinds
-- (nil if none), and when a blocked lane opens. A kind that has never been timed counts as a second a job.
function lanes.outlook(want)
  local open, opens = lanes.open(want)
  local backlog = nil
  for _, lane in ipairs(open) do
    local waiting = lane.class == NORMAL and lane.kindRow[WAITING] or 0
    backlog = (backlog or 0) + ceil(waiting * (lane.kindRow.typical or 1000000) / 1000)
  end
  return backlog, opens
end
