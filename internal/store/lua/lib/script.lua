-- The frame around every script. A reply is { packed map, records, states }.

-- How long a reply is kept for a resend. Go gives up on a call long before that.
local RECEIPT_LIFE = 15 * 60 * 1000

local function begin()
  rows.want('queue')
  local version = rows.get('format').version
  if version and version > FORMAT then
    return redis.error_reply('STINTFORMAT ' .. version)
  end
  root = rows.get('queue')
  root.heads, root.first, root.locks, root.totals = root.heads or {}, root.first or {}, root.locks or {}, root.totals or {}
  local time = redis.call('TIME')
  now = time[1] * 1000 + floor(time[2] / 1000) + (root.skew or 0)
end

local function answer(reply, packed)
  return { packed, pages.contents(reply.groups or NONE) }
end

-- query runs a script that changes nothing.
function script.query(act)
  local refusal = begin()
  if refusal then
    return refusal
  end
  local reply = act()
  reply.now = now
  return answer(reply, cmsgpack.pack(reply))
end

-- transition runs a script that changes the queue, and makes it safe to run twice. A caller numbers
-- its calls and has one under way at a time. Its last reply is kept, and a resend gets that instead.
-- A reply marked `idle` changed nothing that a resend could repeat, and is not kept.
function script.transition(act)
  local receiptRow = 'caller:' .. request.caller
  rows.want(receiptRow)
  local refusal = begin()
  if refusal then
    return refusal
  end
  local receipt = rows.get(receiptRow)
  if receipt.call and receipt.call >= request.call then
    return answer(cmsgpack.unpack(receipt.reply), receipt.reply)
  end

  local reply = act()
  families.review()
  limits.reopen()
  reply.now, rows.get('format').version = now, FORMAT
  local packed = cmsgpack.pack(reply)
  if not reply.idle then
    receipt.call, receipt.reply = request.call, packed
    timers.expire(receiptRow, now + RECEIPT_LIFE)
  end
  index.flush()
  rows.commit()
  return answer(reply, packed)
end
