-- Carries on what an action on a parent started among its children. Go calls it until `pending` is false;
-- if Go dies first, exchanges do the rest.

return script.transition(function()
  timers.run(timers.WORK)
  return { pending = (root.first[timers.WORK] or huge) <= now, idle = true }
end)
