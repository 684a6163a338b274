--- Tools as typed Python, for a model's prompt.
local inventories = require("supervisor.inventory")
local json = require("base.json")
local tables = require("base.tables")
local tool_schema = require("app.tool_schema")

local M = {}

local HEADER = [[
# Already defined. Call as tools.ALIAS.NAME(key=value), or as: await ALIAS.NAME(key=value).
# A refusal or failure raises ToolError, which has .code and .details.
from typing import Any, Literal

class tools:
]]
-- stylua: ignore
local TYPES = {
  string = "str", integer = "int", number = "float", boolean = "bool", array = "list[Any]",
  object = "dict[str, Any]", bytes = "bytes", any = "Any",
}
local UNITS = { string = " bytes", bytes = " bytes", array = " items" }
local CONSTANTS = { [true] = "True", [false] = "False", [json.null] = "None" }

---@param value any
---@return string
local function literal(value)
  if value == nil or type(value) == "table" then
    return "..."
  end
  return CONSTANTS[value] or json.encode(value) or "..."
end

---@param param tools.Param
---@return string
local function annotation(param)
  local choices = tables.map(param.enum, literal)
  local text = choices[1] and "Literal[" .. table.concat(choices, ", ") .. "]"
    or param.items and "list[" .. TYPES[param.items] .. "]"
    or TYPES[param.type]
  return param.nullable and param.type ~= "any" and text .. " | None" or text
end

---@param tool supervisor.Tool
---@return string
local function parameter_list(tool)
  local required, optional, has_others = {}, {}, tool.open_params
  for _, name in ipairs(tool.param_names) do
    local param = tool.params[name]
    if not tool_schema.is_python_name(name) then
      has_others = true
    elseif param.required then
      table.insert(required, name .. ": " .. annotation(param))
    else
      table.insert(optional, name .. ": " .. annotation(param) .. " = " .. literal(param.default))
    end
  end
  local parts = { (required[1] or optional[1]) and "*" or nil }
  for _, group in ipairs({ required, optional, { has_others and "**others: Any" or nil } }) do
    parts[#parts + 1] = group[1] and table.concat(group, ", ") or nil
  end
  return table.concat(parts, ", ")
end

--- A server chooses its descriptions, so none may close the docstring.
---@param tool supervisor.Tool
---@return string
local function docstring(tool)
  local lines = { tool.description or tool.id }
  for _, name in ipairs(tool.param_names) do
    local param = tool.params[name]
    local notes = { param.description }
    local unit = UNITS[param.type] or ""
    notes[#notes + 1] = param.min and ("At least %.14g%s."):format(param.min, unit)
    notes[#notes + 1] = param.max and ("At most %.14g%s."):format(param.max, unit)
    if notes[1] or not tool_schema.is_python_name(name) then
      lines[#lines + 1] = name .. ": " .. (notes[1] and table.concat(notes, " ") or annotation(param))
    end
  end
  lines[#lines + 1] = tool.grants[1] and "Needs consent to " .. table.concat(tool.grants, ", ") .. "."
  lines[#lines + 1] = tool.cost > 0 and ("Costs %.14g."):format(tool.cost) or nil
  local text = table.concat(lines, "\n"):gsub('[\\"]', "\\%0"):gsub("[%z\1-\9\11-\31]", " ")
  return '"""' .. text:gsub("\n", "\n            ") .. '"""'
end

---@param tool supervisor.Tool
---@return string
local function stub(tool)
  local name = inventories.as_identifier(tool.name)
  if not tool_schema.is_python_name(name) then
    return ("        pass  # tool_call(%s, {...}) takes: %s\n"):format(tool.id_json, parameter_list(tool))
  end
  local form = "        @staticmethod\n        def %s(%s) -> Any:\n            %s\n"
  return form:format(name, parameter_list(tool), docstring(tool))
end

---@param tools supervisor.Tool[] sorted by id
---@return string
function M.of(tools)
  local parts, alias = { HEADER, #tools == 0 and "    pass\n" or nil }, nil
  for _, tool in ipairs(tools) do
    if tool.entry.alias ~= alias then
      alias = tool.entry.alias
      parts[#parts + 1] = "    class " .. alias .. ":\n"
    end
    parts[#parts + 1] = stub(tool)
  end
  return json.repair(table.concat(parts))
end

return M
