-- Changes one setting of a scope.
--
--   scope    'queue', 'kind:NAME', 'tenant:KEY', or 'tenants' for each tenant's default
--   setting  'paused', with the value in `paused`, or 'limit', with the value in `limit`; no value clears it

return script.transition(function()
  local scope, value = request.scope, request[request.setting]
  if string.sub(scope, 1, 5) == 'kind:' then
    jobs.knowKind(string.sub(scope, 6))
  end
  if scope == 'tenants' then
    root.tenantLimit = value
  else
    rows.get(scope)[request.setting] = value
    limits.reconsider(scope)
  end
  if request.setting == 'limit' then
    rows.get('limits')[scope] = value
  elseif string.sub(scope, 1, 7) == 'tenant:' then
    rows.get('paused')[string.sub(scope, 8)] = value
  end
  return {}
end)
