-- Rows are small tables in one hash: the queue's own, and one per kind, lock, tenant, parent and so on.
-- A script changes them in place. All that it wants are read in one command and written in one.

local loadedRows, storedRows, wantedRows = {}, {}, {}

-- want has the row fetched along with the next one that is needed.
function rows.want(name)
  if name and not loadedRows[name] then
    wantedRows[name] = true
  end
end

-- get returns the row, which is empty if there is none.
function rows.get(name)
  if not loadedRows[name] then
    wantedRows[name] = true
    local names = {}
    for wanted in pairs(wantedRows) do
      append(names, wanted)
    end
    wantedRows = {}
    for i, packed in ipairs(db.readAll(ROWS, names)) do
      storedRows[names[i]] = packed
      loadedRows[names[i]] = packed and cmsgpack.unpack(packed) or {}
    end
  end
  return loadedRows[name]
end

function rows.delete(name)
  local row = rows.get(name)
  for field in pairs(row) do
    row[field] = nil
  end
end

-- commit writes the rows that changed. An empty row goes, and so does one whose `live` jobs fell to 0.
function rows.commit()
  local changed, gone = {}, {}
  for name, row in pairs(loadedRows) do
    if next(row) == nil or row.live == 0 then
      if storedRows[name] then
        append(gone, name)
      end
    else
      local packed = cmsgpack.pack(row)
      if packed ~= storedRows[name] then
        append(changed, name)
        append(changed, packed)
      end
    end
  end
  db.writeAll('HSET', ROWS, changed)
  db.writeAll('HDEL', ROWS, gone)
end
