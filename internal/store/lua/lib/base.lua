-- Every script is this file, then the rest of lib/, then its own file. docs/storage.md explains the layout.

local ROWS, JOBS, STATES, INDEX, INVOCATIONS, MINUTES = unpack(KEYS)

-- A script's one argument is a MessagePack map. The script's header names its fields.
local request = cmsgpack.unpack(ARGV[1])

local FORMAT = 1

local WAITING, DELAYED, ACTIVE, WAITING_CHILDREN = 'w', 'd', 'a', 'k'
local COMPLETED, FAILED, CANCELLED = 'c', 'f', 'x'
local ENDED = { [COMPLETED] = true, [FAILED] = true, [CANCELLED] = true }

-- Classes of waiting job: ordinary, in need of a full allowance, and to be run alone.
local NORMAL, CUT_OFF, SUSPECT = 'n', 'c', 's'

-- Tombstones: what is left of a job whose record is gone.
local TAKEN, DELETED = 't', 'z'
local TOMBSTONE_LIFE = 24 * 3600 * 1000

local GROUP_JOBS = 100

-- No step of a script handles more than this, so that none holds Redis for long.
local CHUNK_JOBS, CHUNK_GROUPS = 2500, 200

-- Set by script.lua: Redis's time in milliseconds, and the queue's own row.
local now, root

local db, rows, index, groups, records, jobs, actions = {}, {}, {}, {}, {}, {}, {}
local lanes, limits, timers, families, locks, upkeep, pages = {}, {}, {}, {}, {}, {}, {}
local fleet, history, script = {}, {}, {}

local min, max, floor, ceil, huge = math.min, math.max, math.floor, math.ceil, math.huge
local NONE = {}

local function append(list, value)
  list[#list + 1] = value
end

local function appendAll(list, values)
  local length = #list
  for i = 1, #values do
    list[length + i] = values[i]
  end
end

-- add changes a counter. Zero is stored as nothing, so that an idle row empties and goes.
local function add(row, field, n)
  local sum = (row[field] or 0) + n
  row[field] = sum ~= 0 and sum or nil
end

local function earliest(a, b)
  return a and b and min(a, b) or a or b
end

-- sortable writes a number so that its bytes sort as it does.
local function sortable(n)
  return struct.pack('>I6', n)
end
