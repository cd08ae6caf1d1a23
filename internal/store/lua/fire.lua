-- Enqueues what schedules have come due, and moves each schedule on. Of invocations that race, one wins.
--
--   firings   each with name, spec, kind and since; `was`, the due time that Go saw; `next`, the one to store;
--             `offer`, the jobs; `exclusive`, to drop them while the previous job has not ended

local admit = require 'admit'
local db = require 'db'
local locks = require 'locks'
local schedules = require 'schedules'
local script = require 'script'

local function overlaps(schedule)
  local previous = schedule.lastJob and locks.find({ schedule.lastJob })[1]
  return previous and not ENDED[previous.state]
end

db.addsWork = true

return script.change(function()
  local fired = 0
  for _, firing in ipairs(request.firings) do
    local schedule, offer = schedules.get(firing.name), firing.offer
    if schedule.next == firing.was then
      if offer and not (firing.exclusive and overlaps(schedule)) then
        fired = fired + #offer.ids - #(admit.offer(offer) or NONE)
        schedule.lastJob, schedule.last = offer.ids[#offer.ids], now
      end
      schedule.spec, schedule.kind, schedule.next, schedule.since = firing.spec, firing.kind, firing.next, schedule.since or firing.since
      schedules.check(firing.name, min(now, firing.next - 1))
    end
  end
  return { count = fired }
end)
