-- Does a chunk of the work that actions on parents have left to do on their children; see families.sweep.
-- Whoever started it calls this until the reply has no `sweeps`. If that caller dies, invocations do the rest.

local actions = require 'actions'
local families = require 'families'
local index = require 'index'
local locks = require 'locks'
local moves = require 'moves'
local removal = require 'removal'
local rows = require 'rows'
local script = require 'script'

local FAMILIES_AT_ONCE = 100

-- A child that retention still keeps outlives its family, so that no failure goes unseen. So does one that is still to run.
local function act(family, child)
  if family.sweep == 'retry' then
    actions.retry(child)
  elseif family.sweep ~= 'drop' then
    actions.cancel(child, 'cancelled with its parent')
  end
  if family.dropped and child.retired then
    removal.remove(child)
  end
end

-- sweep works through at most `most` of a family's children, and returns how many there were.
local function sweep(key, most)
  local family, ids = families.get(key), {}
  local view = (family.sweep == 'retry' and families.FAILED or families.ALL) .. key
  local limit = min(most, ceil(CHUNK_BYTES / ((family.largest or 0) + 1)))
  local members = index.range(view, family.sweptTo, limit)
  for i, member in ipairs(members) do
    ids[i] = sub(member, #view + 2)
    if family.dropped then
      index.set(member, false)
      index.set(families.child(families.FAILED, key, ids[i]), false)
    end
  end
  local children = locks.find(ids)
  for _, child in ipairs(children) do
    moves.want(child)
  end
  for _, child in ipairs(children) do
    act(family, child)
  end

  family.sweptTo = members[limit]
  if not family.sweptTo then
    family.sweep, families.touched[key] = nil, true
    add(queue, 'sweeps', -1)
    index.set(families.SWEEPS .. key, false)
    if family.dropped then
      rows.delete('Family:' .. key)
    end
  end
  return #members * max(most / limit, 1)
end

return script.change(function()
  local left, due = CHUNK_JOBS, index.range(families.SWEEPS, nil, FAMILIES_AT_ONCE)
  for _, member in ipairs(due) do
    families.want(sub(member, 2))
  end
  for _, member in ipairs(due) do
    left = left >= 1 and left - sweep(sub(member, 2), floor(left)) or 0
  end
  moves.resumeParents()
  return { sweeps = #due > 0 and queue.sweeps or nil, harmless = true }
end)
