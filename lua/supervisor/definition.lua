--- Checks what a tool module returned.
local check = require("policy.check")
local json = require("base.json")
local signature = require("supervisor.signature")

local M = {}

local BOUNDED_TYPES = { string = true, integer = true, number = true, array = true, bytes = true }

---@type check.Checker
local function anything(value)
  return value
end

---@param wanted string
---@param lowest number
---@return check.Checker
local function number_from(wanted, lowest)
  return check.where(wanted, function(value)
    return type(value) == "number" and value >= lowest and value < 2 ^ 32
  end)
end

local param_fields = check.record({
  type = check.one_of(signature.TYPES),
  required = check.of_type("boolean"),
  default = anything,
  description = check.text,
  min = check.of_type("number"),
  max = check.of_type("number"),
  enum = check.list(check.where("a string, number or boolean", function(value)
    return type(value) ~= "table" and json.type(value)
  end)),
  items = check.one_of(signature.TYPES),
}, { "type" })

local param = check.and_then(param_fields, function(checked, name)
  if (checked.min or checked.max) and not BOUNDED_TYPES[checked.type] then
    error(name .. ": 'min' and 'max' mean nothing for the type " .. checked.type, 0)
  elseif checked.items and checked.type ~= "array" then
    error(name .. ": 'items' is only for the type array", 0)
  elseif checked.default == nil then
    return checked
  end
  if checked.type == "array" and type(checked.default) == "table" and next(checked.default) == nil then
    checked.default = json.array()
  end
  local problem = signature.problem_with(checked.default, checked)
    or select(2, json.encode(checked.default, { bytes = true }))
  return problem and error(name .. ".default " .. problem, 0) or checked
end)

M.account = check.record({ provider = check.text, claims = check.list(check.text) }, { "provider", "claims" })

local definition = check.record({
  description = check.text,
  params = check.map(function()
    return param
  end),
  grants = check.list(check.text),
  account = M.account,
  cost = number_from("a number that is not negative", 0),
  timeout_s = number_from("a number of seconds", 0.001),
  run = check.of_type("function"),
}, { "run" })

local MODULE = check.map(function(key, name)
  check.matching("a name that starts with a letter", "^%a[%w_]*$")(key, "the tool '" .. name .. "'")
  return definition
end)

--- Raises a message that names the file and the key at fault.
---@param module any
---@param file string
---@param origin check.Origin?
---@return table<string, tools.Definition>
function M.check_module(module, file, origin)
  return check.file(MODULE, module, file, origin)
end

return M
