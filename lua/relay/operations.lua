--- The operations that a named service can offer.
local M = {}

--- True for those with side effects, which are never run twice.
M.HAS_EFFECT = {
  ["provider.about"] = false,
  ["object.schema"] = false,
  ["object.list"] = false,
  ["object.search"] = false,
  ["object.get"] = false,
  ["object.upsert"] = true,
  ["object.delete"] = true,
  ["object.action"] = true,
  ["object.host_file"] = true,
}

--- The operation that a name in an `allowed` list or a provider module belongs to, if any.
---@param name string an operation, or object.action.NAME
---@return string? operation, string? hint
function M.of(name)
  if M.HAS_EFFECT[name] ~= nil then
    return name
  elseif name:find("^object%.action%.[%w_.-]+$") then
    return "object.action"
  end
  return nil, require("policy.suggest").hint(name, require("base.tables").sorted_keys(M.HAS_EFFECT))
end

--- Such as "mail:object.action.send".
---@param request services.Request
---@return string
function M.label(request)
  return request.namespace .. ":" .. request.operation .. (request.action and "." .. request.action or "")
end

return M
