-- A family is a parent and its children. Its row, named by the parent's sequence number, holds:
--
--   id, kind, seq             the parent
--   made, completed, failed   its children; failed includes cancelled ones
--   cursor, allMade, reading  how far paging and the final step have come; opaque here
--   keep, failFast            whether completed children are kept for it; whether one failure ends it
--   resumeAt, since           while the parent waits: at how few outstanding children it goes on
--   halted, failure           its children are being cancelled; the child that caused that
--   sweep, sweptTo            see sweeps.lua

local touchedFamilies = {}

function families.row(seq)
  return 'family:' .. sortable(seq)
end

function families.get(seq)
  return rows.get(families.row(seq))
end

-- touch has the family reviewed before the script ends.
function families.touch(family)
  touchedFamilies[family] = true
end

-- step stores a parent's page of children together with its cursor, and has the parent wait.
function families.step(group, step)
  local family = families.get(group.seq)
  group.family = true
  family.id, family.kind, family.seq = groups.ids(group)[1], group.kind, group.seq
  family.keep, family.failFast, family.resumeAt = step.keep, step.failFast, step.resumeAt or 0
  if family.halted then
    return
  end
  family.cursor, family.allMade = step.cursor, step.allMade
  for _, batch in ipairs(step.children or NONE) do
    jobs.prepare(batch, group.seq)
  end
  for _, batch in ipairs(step.children or NONE) do
    jobs.add(batch, batch.ids, batch.bodies)
    add(family, 'made', #batch.ids)
  end
end

local function counter(state)
  return state == COMPLETED and 'completed' or 'failed'
end

local function childMoved(group, from)
  local family = families.get(group.parent)
  if not family.id then
    group.parent = nil
    return
  end
  if ENDED[from] then
    add(family, counter(from), -group.count)
  end
  if ENDED[group.state] then
    add(family, counter(group.state), group.count)
    families.touch(family)
    if group.state ~= COMPLETED and family.failFast and not family.halted and not family.ended then
      family.failure = groups.ids(group)[1]
      families.sweep(group.parent, 'cancel')
    end
  end
end

function families.moved(group, from)
  if group.parent then
    childMoved(group, from)
  end
  if group.family then
    local family = families.get(group.seq)
    family.since = group.state == WAITING_CHILDREN and group.at or nil
    family.ended = ENDED[group.state]
    families.touch(family)
    if group.state == CANCELLED then
      families.sweep(group.seq, 'cancel')
    end
  end
end

-- halts reports whether a group's parent no longer wants it to run.
function families.halts(group)
  local family = group.parent and families.get(group.parent)
  return family and (family.halted or not family.id)
end

-- needs reports whether an ended group's parent may still read it or retry it.
function families.needs(group)
  local family = group.parent and families.get(group.parent)
  return family and family.id and family.sweep ~= 'drop' and (family.keep or group.state ~= COMPLETED)
end

-- review lets each parent go on whose children have come far enough.
function families.review()
  local touched = touchedFamilies
  touchedFamilies = {}
  for family in pairs(touched) do
    local outstanding = (family.made or 0) - (family.completed or 0) - (family.failed or 0)
    if family.id and not family.sweep and outstanding <= (family.halted and 0 or family.resumeAt) then
      local parent = family.since
        and groups.locate({ state = WAITING_CHILDREN, kind = family.kind, at = family.since, seq = family.seq })
      if parent then
        jobs.move(groups.take(parent, parent.seq, 1), WAITING)
      elseif family.ended then
        family.halted = nil
      end
    end
  end
end
