-- What is stored per job, by id.
--
--   JOBS    a header, which says where the job was first filed, then its options and arguments
--   STATES  where it has moved since, then its note: history and result. A new job has no entry.
--
-- Options, arguments and notes are opaque here. Claiming a job or handing it back writes neither hash.

local HEADER = '>c1I6I6I6i4sss' -- state, at, first seq, enqueue time, priority, kind, tenant, key
local PLACE, PLACE_BYTES = '>c1I6', 7 -- state, at

local newRecords, stamps, deadRecords, deadStates = {}, {}, {}, {}

function records.add(group, bodies)
  local header = struct.pack(HEADER, group.state, group.at, group.seq, now,
    group.priority, group.kind, group.tenant, group.key or '')
  local length, char = #newRecords, string.char
  for i, id in ipairs(groups.ids(group)) do
    newRecords[length + 2 * i - 1] = id
    newRecords[length + 2 * i] = header .. char(i - 1) .. bodies[i]
  end
  add(root, 'records', group.count)
end

function records.place(group)
  return struct.pack(PLACE, group.state, group.at)
end

-- stamp records where a group now is. A note replaces its jobs' notes; an event is added to them.
function records.stamp(group, note, event)
  append(stamps, {
    ids = groups.ids(group),
    place = records.place(group),
    keepsNote = not note and group.noted > 0,
    tail = (note or '') .. (event or ''),
  })
  group.noted = (note and #note or group.noted) + (event and #event or 0)
end

function records.delete(group)
  appendAll(deadRecords, groups.ids(group))
  add(root, 'records', -group.count)
end

function records.deleteStates(ids)
  appendAll(deadStates, ids)
end

local function stampedStates()
  local noted = {}
  for _, stamp in ipairs(stamps) do
    appendAll(noted, stamp.keepsNote and stamp.ids or NONE)
  end
  local old, used, fields, length = db.readAll(STATES, noted), 0, {}, 0
  for _, stamp in ipairs(stamps) do
    local ids, value = stamp.ids, stamp.place .. stamp.tail
    for i = 1, #ids do
      if stamp.keepsNote then
        used = used + 1
        value = stamp.place .. string.sub(old[used] or '', PLACE_BYTES + 1) .. stamp.tail
      end
      fields[length + 1], fields[length + 2], length = ids[i], value, length + 2
    end
  end
  return fields
end

function records.flush()
  db.writeAll('HSET', JOBS, newRecords)
  db.writeAll('HSET', STATES, stampedStates())
  db.writeAll('HDEL', JOBS, deadRecords)
  db.writeAll('HDEL', STATES, deadStates)
  newRecords, stamps, deadRecords, deadStates = {}, {}, {}, {}
end

-- read returns the values that JOBS or STATES holds for these ids.
function records.read(key, ids)
  records.flush()
  return db.readAll(key, ids)
end

-- describe returns enough of a job's group to locate it, or nil if there is no such record.
function records.describe(id)
  local record = records.read(JOBS, { id })[1]
  if not record then
    return nil
  end
  local state, at, seq, _, priority, kind, tenant, key, offset = struct.unpack(HEADER, record)
  local moved = records.read(STATES, { id })[1]
  if moved then
    state, at = struct.unpack(PLACE, moved)
  end
  return groups.route({
    state = state, at = at, seq = seq + string.byte(record, offset),
    priority = priority, kind = kind, tenant = tenant, key = key ~= '' and key or nil,
  })
end
