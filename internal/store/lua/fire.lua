-- Enqueues what schedules have come due, and moves each schedule on. Of invocations that race, one wins.
--
--   firings   each with name, spec and kind; `since`, when it was first seen; `was`, the due time that Go saw; `next`, the one to store;
--             `batches`, the jobs; `exclusive`, to drop them while the previous job has not ended
--   declared  the names of all this runner's schedules

-- A schedule that no runner has declared for this long was removed from the code.
local FORGOTTEN = 90 * 24 * 3600 * 1000

db.admitting = true

local function overlaps(schedule)
  local previous = schedule.lastJob and jobs.find(schedule.lastJob)
  return previous and not ENDED[previous.state]
end

return script.transition(function()
  local schedules, fired = rows.get('schedules'), 0
  for _, firing in ipairs(request.firings) do
    local schedule = schedules[firing.name] or { since = firing.since }
    if schedule.next == firing.was then
      if firing.batches and not (firing.exclusive and overlaps(schedule)) then
        jobs.prepareAll(firing.batches)
        fired = fired - #jobs.admit(firing.batches)
        for _, batch in ipairs(firing.batches) do
          fired, schedule.lastJob, schedule.last = fired + #batch.ids, batch.ids[#batch.ids], now
        end
      end
      schedule.spec, schedule.kind, schedule.next = firing.spec, firing.kind, firing.next
      schedule.checked, schedules[firing.name] = min(now, firing.next - 1), schedule
    end
  end
  for name, schedule in pairs(schedules) do
    if not request.declared[name] and schedule.checked + FORGOTTEN < now then
      schedules[name] = nil
    end
  end
  return { count = fired }
end)
