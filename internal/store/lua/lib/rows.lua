-- Rows are small tables in one hash: the queue's own, and one for each kind, lock, family and so on.
-- A script changes them in place, and the changed ones are written back. An empty row is deleted.

local db = require 'db'

local rows, decoded, stored, wanted = {}, {}, {}, {}

-- want has a row fetched along with the next one that is needed.
function rows.want(name)
  if name and stored[name] == nil then
    stored[name], wanted[#wanted + 1] = true, name
  end
end

-- bytes returns a row as it is stored, or false.
function rows.bytes(name)
  rows.want(name)
  if stored[name] == true then
    local values = db.read('HMGET', ROWS, wanted)
    for i = 1, #wanted do
      stored[wanted[i]] = values[i]
    end
    wanted = {}
  end
  return stored[name]
end

function rows.get(name)
  local row = decoded[name]
  if not row then
    local bytes = rows.bytes(name)
    row = bytes and cmsgpack.unpack(bytes) or {}
    decoded[name] = row
  end
  return row
end

function rows.setBytes(name, bytes)
  local set = db.rowsSet
  set[#set + 1], set[#set + 2] = name, bytes
end

-- A row's annex holds bytes that most calls need not read. It is deleted with the row.
function rows.annex(name)
  return name .. '+'
end

function rows.delete(name)
  if rows.get(name).annex then
    append(db.rowsGone, rows.annex(name))
  end
  decoded[name] = {}
end

-- changeEach calls change(row, i) for each of many rows. It must be the script's last use of them, since it
-- saves the time of remembering those that the script has not wanted.
function rows.changeEach(names, change)
  local unread, positions = {}, {}
  for i = 1, #names do
    if stored[names[i]] == nil then
      unread[#unread + 1], positions[#unread + 1] = names[i], i
    else
      change(rows.get(names[i]), i)
    end
  end
  local values = db.read('HMGET', ROWS, unread)
  for i = 1, #unread do
    local row = values[i] and cmsgpack.unpack(values[i]) or {}
    change(row, positions[i])
    if next(row) then
      rows.setBytes(unread[i], cmsgpack.pack(row))
    else
      db.rowsGone[#db.rowsGone + 1] = unread[i]
    end
  end
end

-- flush always writes the queue's row, so that a commit starts with a write that a full Redis would refuse.
function rows.flush()
  for name, row in pairs(decoded) do
    if next(row) then
      local bytes = cmsgpack.pack(row)
      if bytes ~= stored[name] or row == queue then
        rows.setBytes(name, bytes)
      end
    elseif stored[name] and name == 'Locks' then -- it is often empty, and deleting it would take one more command
      rows.setBytes(name, '')
    elseif stored[name] then
      append(db.rowsGone, name)
    end
  end
end

return rows
