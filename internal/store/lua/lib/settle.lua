-- The first half of an exchange: what became of the jobs that a lock holds.
-- An entry covers `count` jobs from `seq` on, and has one of these verdicts:
--
--   completed, failed   they ended
--   retried, snoozed    they run again after `delay`; `hold` stops their whole kind for that long
--   returned            they were not started, or were stopped through no fault of theirs
--   cut_off             the invocation ran out; next time they get a full allowance
--   stepped             a parent made a page of children
--   lost                their record is gone

local function apply(group, entry)
  local verdict, note = entry.verdict, entry.note
  if group.family then
    families.get(group.seq).reading = entry.reading
  end
  if verdict == 'returned' then
    group.cut = entry.cut or group.cut
    return locks.release(group, WAITING, group.at, note)
  end
  local cut = verdict == 'cut_off' or entry.cut or nil
  if cut or group.cut or group.deaths then
    group.cut, group.deaths, group.solo = cut, nil, nil
  end
  if verdict == 'completed' or verdict == 'failed' then
    locks.release(group, verdict == 'completed' and COMPLETED or FAILED, nil, note)
  elseif verdict == 'cut_off' then
    locks.release(group, WAITING, group.at, note)
  elseif verdict == 'stepped' then
    if not locks.unwanted(group) then
      families.step(group, entry.step)
    end
    locks.release(group, WAITING_CHILDREN, nil, note)
  elseif verdict == 'lost' then
    jobs.move(group, FAILED)
    jobs.remove(groups.take(group, group.seq, group.count))
    history.count('lost', group.count)
  else
    if entry.hold then
      local kind = rows.get(group.route.kind)
      kind.heldUntil = max(kind.heldUntil or 0, now + (entry.delay or 0))
    end
    locks.release(group, entry.delay and DELAYED or WAITING, entry.delay and now + entry.delay, note)
  end
end

-- missing returns the held jobs whose records someone has deleted. One command rules that out.
local function missing(held)
  local gone, ids, seqs = {}, {}, {}
  if redis.call('HLEN', JOBS) < (root.records or 0) then
    for _, group in ipairs(held) do
      for i, id in ipairs(groups.ids(group)) do
        append(ids, id)
        append(seqs, group.seq + i - 1)
      end
    end
    for i, record in ipairs(db.readAll(JOBS, ids)) do
      gone[seqs[i]] = not record or nil
    end
  end
  return gone
end

local LOST = { verdict = 'lost' }

-- settle applies entries to held groups. Both are sorted by seq. It returns the groups that are
-- still held, and the ranges of jobs that ended otherwise than their entry said.
function locks.settle(lock, held, entries)
  local kept, overruled, current = {}, {}, 1
  local gone = #entries > 0 and missing(held) or NONE
  for _, group in ipairs(held) do
    local from, stop = group.seq, group.seq + group.count
    while from < stop do
      while entries[current] and entries[current].seq + entries[current].count <= from do
        current = current + 1
      end
      local entry = entries[current]
      local to = min(stop, entry and (entry.seq > from and entry.seq or entry.seq + entry.count) or stop)
      if entry and entry.seq <= from then
        to = next(gone) and from + 1 or to
        local piece, applied = groups.slice(group, from, to), gone[from] and LOST or entry
        apply(piece, applied)
        local verdict = piece.state == CANCELLED and 'cancelled' or applied.verdict
        if verdict ~= entry.verdict then
          append(overruled, { seq = from, count = to - from, verdict = verdict })
        elseif verdict == 'retried' then
          history.count(verdict, to - from)
        end
        add(lock.about, verdict, to - from)
      else
        append(kept, groups.slice(group, from, to))
      end
      from = to
    end
  end
  return kept, overruled
end
