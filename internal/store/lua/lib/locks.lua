-- A lock covers all that one invocation holds of this queue. root.locks has each lock's expiry,
-- so that finding an expired one costs no command. The lock's own row holds:
--
--   held      its active groups, packed
--   call      the last exchange that it made
--   alone     it holds one suspect, with nothing else running in its process
--   starts    see limits.lua; progress, what its handlers reported; about, see history.lua

function locks.row(token)
  return 'lock:' .. token
end

function locks.held(lock)
  local held = {}
  for i, packed in ipairs(lock.held or NONE) do
    held[i] = groups.unpack(packed)
  end
  return held
end

function locks.hold(lock, held)
  table.sort(held, function(a, b) return a.seq < b.seq end)
  lock.held = {}
  for i, group in ipairs(held) do
    lock.held[i] = group.packed or groups.pack(group)
  end
end

function locks.all()
  local all = {}
  for token in pairs(root.locks) do
    rows.want(locks.row(token))
  end
  for token in pairs(root.locks) do
    all[token] = rows.get(locks.row(token))
  end
  return all
end

function locks.locate(seq)
  for _, lock in pairs(locks.all()) do
    for _, group in ipairs(locks.held(lock)) do
      if groups.holds(group, seq) then
        return group, lock
      end
    end
  end
end

-- cancel marks one active job. Its runner learns of that at its next exchange.
function locks.cancel(lock, seq)
  local held = {}
  for _, group in ipairs(locks.held(lock)) do
    if groups.holds(group, seq) then
      group = groups.split(group, seq, seq + 1, function(rest) append(held, rest) end)
      group.cancelling, group.packed = true, nil
      if group.family then
        families.sweep(seq, 'cancel')
      end
    end
    append(held, group)
  end
  locks.hold(lock, held)
end

-- unwanted returns why an active group must be cancelled unless it completes, if it must.
function locks.unwanted(group)
  return group.cancelling and 'cancelled by a caller' or families.halts(group) and 'cancelled with its parent'
end

local function replaced(group)
  local newest = group.key and not group.family and rows.get(group.keyRow).newest
  return newest and newest ~= groups.ids(group)[1] and 'replaced by job ' .. newest
end

-- release moves an active group on, like jobs.move, unless it was cancelled or replaced while it ran.
function locks.release(group, state, at, note, event)
  local reason = state ~= COMPLETED and locks.unwanted(group) or not ENDED[state] and replaced(group)
  if reason then
    state, at, event = CANCELLED, nil, (event or '') .. history.event('cancelled', { error = reason })
  end
  jobs.move(group, state, at, note, event)
end

function locks.close(token)
  local lock = rows.get(locks.row(token))
  limits.confirm(lock)
  history.invocation(lock)
  rows.delete(locks.row(token))
  root.locks[token] = nil
end

-- recover puts a dead invocation's jobs back in their old places. It returns how many jobs and groups.
function locks.recover(token)
  local lock, count = rows.get(locks.row(token)), 0
  local held = locks.held(lock)
  for _, group in ipairs(held) do
    add(group, 'deaths', 1)
    add(group, 'solo', lock.alone and 1 or 0)
    local event = history.event('killed', { at = group.claimed, by = lock.about.id })
    locks.release(group, WAITING, group.at, nil, event)
    count = count + group.count
  end
  history.died(lock, held)
  locks.close(token)
  return count, #held
end
