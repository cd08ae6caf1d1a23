-- A script only collects its writes, and commit makes them last. So an error leaves nothing half done,
-- and a thousand jobs cost as many commands as one.

local db = {
  rowsSet = {}, rowsGone = {}, jobsSet = {}, jobsGone = {}, statesSet = {}, statesGone = {},
  added = {}, removed = {}, removedRanges = {},
}

-- unpack() and every host accept this many.
local VALUES_PER_COMMAND = 3000

-- read returns what HMGET or ZMSCORE gives for any number of names.
function db.read(command, key, names)
  local values = NONE
  for first = 1, #names, VALUES_PER_COMMAND do
    local part = redis.call(command, key, unpack(names, first, min(first + VALUES_PER_COMMAND - 1, #names)))
    if first == 1 then
      values = part
    else
      for i = 1, #part do
        values[first + i - 1] = part[i]
      end
    end
  end
  return values
end

local function write(command, key, values, from)
  for first = from or 1, #values, VALUES_PER_COMMAND do
    redis.call(command, key, unpack(values, first, min(first + VALUES_PER_COMMAND - 1, #values)))
  end
end

-- force sets rows even if Redis is full, and notes in db.full that it was. Redis judges a script by its
-- first write: it refuses one that grows, but after a removal it lets every write pass.
function db.force(...)
  local reply = redis.pcall('HSET', ROWS, ...)
  if type(reply) == 'table' then
    db.full = string.find(reply.err, 'OOM') and redis.call('HDEL', ROWS, '')
    redis.call('HSET', ROWS, ...) -- after any other error, this raises it
  end
end

-- commit makes the writes. If db.addsWork is set, a full Redis refuses the first, and so all of them.
function db.commit()
  if not db.addsWork then
    db.force(unpack(db.rowsSet, 1, min(#db.rowsSet, VALUES_PER_COMMAND)))
  end
  write('HSET', ROWS, db.rowsSet, db.addsWork and 1 or VALUES_PER_COMMAND + 1)
  write('HDEL', ROWS, db.rowsGone)
  write('HDEL', JOBS, db.jobsGone)
  write('HDEL', STATES, db.statesGone)
  write('HSET', JOBS, db.jobsSet)
  write('HSET', STATES, db.statesSet)
  for _, range in ipairs(db.removedRanges) do
    redis.call('ZREMRANGEBYLEX', INDEX, unpack(range))
  end
  write('ZADD', INDEX, db.added)
  write('ZREM', INDEX, db.removed)
end

return db
