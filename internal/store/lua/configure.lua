-- Changes one setting of a scope.
--
--   scope     the row of the queue, a kind or a tenant, or 'Tenants' for each tenant's default limit
--   setting   'paused', with the value in `paused`, or 'limit', with the value in `limit`; no value clears it

local gates = require 'gates'
local index = require 'index'
local lanes = require 'lanes'
local rows = require 'rows'
local script = require 'script'
local timers = require 'timers'

return script.change(function()
  local name, value = request.scope, request[request.setting]
  if name == 'Tenants' then
    queue.eachTenant = value
    if queue[TENANT_PARKED] then
      timers.note(gates.timers(), now) -- parked jobs may have room now
    end
    return {}
  end

  local row = sub(name, 1, 5) == 'Kind:' and lanes.kind(sub(name, 6)) or rows.get(name)
  row[request.setting], rows.get('Rate:' .. name).opens = value, nil
  if sub(name, 1, 7) == 'Tenant:' then
    local ruled = (row.paused or row.limit) and true
    add(queue, 'ruledTenants', (ruled and 1 or 0) - (row.listed and 1 or 0))
    index.list(name, row, ruled)
    gates.touched[name] = true
  end
  return {}
end)
