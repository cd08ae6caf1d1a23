-- Commands to Redis, in sizes that unpack() and every host accept.

local VALUES_PER_COMMAND = 3000

local wrote = false

-- A full Redis judges a script by its first write: one that grows is refused with nothing
-- written, and after one that shrinks, all pass. So a script that admits new jobs sets
-- db.admitting and is refused whole, while every other script still drains the queue.
function db.write(...)
  if not wrote then
    wrote = true
    if db.admitting then
      redis.call('HSET', ROWS, 'format', cmsgpack.pack({ version = FORMAT }))
    else
      redis.call('HDEL', ROWS, '')
    end
  end
  return redis.call(...)
end

function db.writeAll(command, key, values)
  for first = 1, #values, VALUES_PER_COMMAND do
    db.write(command, key, unpack(values, first, min(first + VALUES_PER_COMMAND - 1, #values)))
  end
end

-- readAll returns the values of a hash's fields, with false for a missing one.
function db.readAll(key, fields)
  local values = {}
  for first = 1, #fields, VALUES_PER_COMMAND do
    local part = redis.call('HMGET', key, unpack(fields, first, min(first + VALUES_PER_COMMAND - 1, #fields)))
    if first == 1 then
      values = part
    else
      appendAll(values, part)
    end
  end
  return values
end
