-- Every script starts with this file. docs/storage.md explains the layout.

local ROWS, JOBS, STATES, INDEX = unpack(KEYS)

-- The first argument is a MessagePack map, whose fields the script's header names.
local request = cmsgpack.unpack(ARGV[1])

-- script.lua sets these: Redis's time in milliseconds, and the queue's own row.
local now, queue

-- A waiting job is in one of its kind's three lanes, or is parked at the gate of its tenant or key.
local CUT_OFF, WAITING, KEY_PARKED, TENANT_PARKED, SUSPECT = 'm', 'n', 'o', 'p', 's'
local ACTIVE, DELAYED, SUSPENDED = 'a', 'd', 'k'
-- A child's ended state is in capitals, so that retention can drop children first.
local COMPLETED, FAILED, CANCELLED, REPLACED = 'c', 'f', 'x', 'r'
local ENDED = { c = 'completed', C = 'completed', f = 'failed', F = 'failed', x = 'cancelled', X = 'cancelled', r = 'cancelled' }

-- No step of a script handles more than this, so that none holds Redis for long.
local CHUNK_JOBS, CHUNK_BYTES = 1000, 6 * 1024 * 1024

local min, max, floor, ceil, huge = math.min, math.max, math.floor, math.ceil, math.huge
local sub, structPack, structUnpack = string.sub, struct.pack, struct.unpack
local NONE = {}

local function append(list, value)
  list[#list + 1] = value
end

-- add changes a counter. Zero is stored as nothing, so that a row with no other use becomes empty.
local function add(row, field, n)
  local sum = (row[field] or 0) + n
  row[field] = sum ~= 0 and sum or nil
end

local function earliest(a, b)
  return a and b and min(a, b) or a or b
end
