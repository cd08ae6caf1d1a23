-- Reads a bounded part of the queue for Go to convert. The reply has the row `format`, and is followed by what was read.
--
--   read   one of the functions below, whose comments name the other fields
--   step   nothing is read unless the conversion is still at this step

local db = require 'db'
local rows = require 'rows'
local script = require 'script'

local MEMBERS_AT_ONCE, MEMBER_BYTES, FIELD_BYTES, SCAN_COUNT = 50, 128 * 1024, 2 * 1024 * 1024, 400

local reads = {}

-- members returns the first members of the sorted set `key` between `from` and `to`, and a list that is empty unless more may follow.
function reads.members()
  local members, bytes, from = {}, 0, request.from
  repeat
    local page = redis.call('ZRANGEBYLEX', KEYS[request.key], from, request.to, 'LIMIT', '0', MEMBERS_AT_ONCE)
    for _, member in ipairs(page) do
      members[#members + 1], bytes = member, bytes + #member
    end
    from = page[MEMBERS_AT_ONCE] and '(' .. page[MEMBERS_AT_ONCE]
  until not from or bytes >= MEMBER_BYTES or #members >= CHUNK_JOBS
  return members, { from }
end

-- last returns the last of those members, and count how many there are.
function reads.last()
  return redis.call('ZREVRANGEBYLEX', KEYS[request.key], request.to, request.from, 'LIMIT', '0', '1')
end

function reads.count()
  return { tostring(redis.call('ZLEXCOUNT', KEYS[request.key], request.from, request.to)) }
end

-- jobs returns the records and the states of the ids in `names`. Go knows about how large they are.
function reads.jobs()
  return db.read('HMGET', JOBS, request.names), db.read('HMGET', STATES, request.names)
end

-- fields returns the values of the first of `names` in the hash `key`, as many as are not too large together.
function reads.fields()
  local values, bytes = {}, 0
  for i = 1, min(#request.names, CHUNK_JOBS) do
    values[i] = redis.call('HGET', KEYS[request.key], request.names[i]) or ''
    bytes = bytes + #values[i]
    if bytes >= FIELD_BYTES then
      break
    end
  end
  return values
end

-- names returns the cursor after `from`, and the names of some rows that start in lower case.
function reads.names()
  local scanned, names = redis.call('HSCAN', ROWS, request.from, 'MATCH', '[a-z]*', 'COUNT', SCAN_COUNT), {}
  for i = 1, #scanned[2], 2 do
    append(names, scanned[2][i])
  end
  return { scanned[1] }, names
end

-- list returns all of the list `key`, which format 1 kept short.
function reads.list()
  return redis.call('LRANGE', KEYS[request.key], 0, -1)
end

script.duringUpgrade = true

return script.query(function()
  local reply = { format = rows.get('format') }
  if request.read and reply.format.step == request.step then
    return reply, reads[request.read]()
  end
  return reply
end)
