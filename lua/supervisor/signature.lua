--- Checks a call's parameters against what the tool declares, and puts them in the form that it expects.
local json = require("base.json")
local suggest = require("policy.suggest")

local M = {}

M.TYPES = { "string", "integer", "number", "boolean", "array", "object", "bytes", "any" }

local ALSO_ACCEPTS = { number = "integer", bytes = "string" }

---@param value any
---@param wanted string
---@return boolean
local function has_type(value, wanted)
  local found = json.type(value)
  return found ~= nil and (wanted == "any" or found == wanted or found == ALSO_ACCEPTS[wanted])
end

---@param value any
---@param choices any[]
---@return boolean
local function is_among(value, choices)
  for _, choice in ipairs(choices) do
    if value == choice then
      return true
    end
  end
  return false
end

--- A number is bounded by its value; text, bytes and an array by their length.
---@param value any
---@param param tools.Param
---@return string? problem
local function check_bounds(value, param)
  local number = json.tonumber(value)
  local measure = number or param.type == "bytes" and #tostring(value) or #value
  local verb = number and "be" or "have a length of"
  if param.min and measure < param.min then
    return string.format("must %s at least %.14g", verb, param.min)
  elseif param.max and measure > param.max then
    return string.format("must %s at most %.14g", verb, param.max)
  end
end

--- What is wrong with one value, as the rest of a sentence that starts with its name.
---@param value any
---@param param tools.Param
---@return string? problem
function M.problem_with(value, param)
  if not has_type(value, param.type) then
    return string.format("must be of type %s, not %s", param.type, json.type(value) or type(value))
  elseif param.enum and not is_among(value, param.enum) then
    return "must be one of " .. json.encode(param.enum)
  end
  for index, item in ipairs(param.items and value or {}) do
    if not has_type(item, param.items) then
      return string.format("must hold only items of type %s, but item %d is not one", param.items, index)
    end
  end
  return (param.min or param.max) and check_bounds(value, param) or nil
end

---@param params table<string, any>
---@param name string
---@param param tools.Param
---@return any
local function value_for_tool(params, name, param)
  if param.type == "bytes" then
    return tostring(params[name])
  elseif param.type == "number" then
    return json.tonumber(params[name])
  elseif param.type == "any" then
    return json.exact(params, name)
  end
  return params[name]
end

--- A tool may change what it is given, so each call gets its own copy.
---@param default any
---@return any
local function fresh(default)
  if type(default) ~= "table" then
    return default
  end
  return (json.decode(assert(json.encode(default, { bytes = true })), { bytes = true }))
end

---@param code string
---@param tool_id string
---@param name string
---@param problem string
---@return nil, policy.Denial
local function refuse(code, tool_id, name, problem)
  name = json.repair(name:sub(1, 100))
  local message = string.format("%s: the parameter '%s' %s", tool_id, name, problem)
  return nil, { code = code, message = message, details = { param = name } }
end

--- null for a parameter counts as leaving it out, unless its type is "any".
---@param tool supervisor.Tool
---@param params table<string, any>
---@return table<string, any>? bound, policy.Denial? denial
function M.bind(tool, params)
  for name in pairs(params) do
    if tool.bind and tool.bind[name] then
      return refuse("unknown_param", tool.id, name, "comes from the caller's identity, and cannot be given")
    elseif not tool.params[name] and not tool.open_params then
      return refuse("unknown_param", tool.id, name, "is unknown; " .. suggest.hint(name, tool.param_names))
    end
  end
  local bound = {}
  for _, name in ipairs(tool.param_names) do
    local param, value = tool.params[name], params[name]
    if value == json.null and param.nullable then
      bound[name] = value
    elseif value ~= nil and (value ~= json.null or param.type == "any") then
      local problem = M.problem_with(value, param)
      if problem then
        return refuse("type_mismatch", tool.id, name, problem)
      end
      bound[name] = value_for_tool(params, name, param)
    elseif param.required then
      return refuse("missing_required", tool.id, name, "is required")
    else
      bound[name] = fresh(param.default)
    end
  end
  return bound
end

--- The parameters for a tool in another process: as they arrived, without defaults, and with the identity.
---@param call supervisor.Call
---@return table<string, any>
function M.as_sent(call)
  local sent = {}
  for name, value in pairs(call.params) do
    local param = call.tool.params[name] or { type = "any" }
    if value == json.null then
      sent[name] = (param.nullable or param.type == "any") and value or nil
    elseif param.type == "bytes" then
      sent[name] = json.bytes(tostring(value))
    else
      sent[name] = param.type == "integer" and value or json.exact(call.params, name)
    end
  end
  for name in pairs(call.tool.bind) do
    sent[name] = call.bound[name]
  end
  return sent
end

return M
