--- Looks for fields that a session's request has and Airlock does not know. OpenSandbox's clients may send
--- newer ones, so those are only named. A misspelt or misplaced one is refused: it was meant to take effect.
local errors = require("base.errors")
local json = require("base.json")
local suggest = require("policy.suggest")
local tables = require("base.tables")

local M = {}

local MAX_UNKNOWN, MAX_NAME_BYTES = 64, 100

--- The fields of an object: true for a plain one, or else those of the object or objects that it holds.
---@alias session.Fields table<string, true|session.Fields>

--- Where a field of that name belongs, whatever its case and separators. The outermost wins.
---@param key string
---@param fields session.Fields
---@param place string
---@return string? path
local function find_elsewhere(key, fields, place)
  local meant = suggest.misspelt(key, fields)
  if meant and meant:gsub("_", "") == key:lower():gsub("[-_]", "") then
    return place .. meant
  end
  local names = tables.sorted_keys(fields)
  -- Backwards, so that "mode" is taken for workspace.mode and not for env_passthrough.mode.
  for index = #names, 1, -1 do
    local inner = fields[names[index]]
    local path = inner ~= true and find_elsewhere(key, inner, place .. names[index] .. ".")
    if path then
      return path
    end
  end
end

---@param value any
---@param fields session.Fields
---@param place string
---@param unknown {key: string, place: string, fields: session.Fields}[]
local function collect(value, fields, place, unknown)
  local kind = json.type(value)
  for key, item in pairs((kind == "object" or kind == "array") and value or {}) do
    local inner = kind == "array" and fields or fields[key]
    if not inner and item ~= json.null then
      table.insert(unknown, { key = key, place = place, fields = fields })
    elseif type(inner) == "table" then
      collect(item, inner, kind == "array" and place or place .. key .. ".", unknown)
    end
    if #unknown > MAX_UNKNOWN then
      errors.invalid("the body has more than " .. MAX_UNKNOWN .. " unknown fields")
    end
  end
end

--- Raises the API's 400 for a near miss.
---@param document any
---@param fields session.Fields
---@return string[] warnings
function M.check(document, fields)
  local unknown, warnings = {}, {}
  collect(document, fields, "", unknown)
  for index, field in ipairs(unknown) do
    local name = json.repair(field.place .. field.key:sub(1, MAX_NAME_BYTES))
    local meant = suggest.misspelt(field.key, field.fields)
    meant = meant and field.place .. meant or find_elsewhere(field.key, fields, "")
    if meant then
      errors.invalid(("unknown field '%s'; did you mean '%s'?"):format(name, meant))
    end
    warnings[index] = ("the field '%s' is unknown, and has no effect"):format(name)
  end
  table.sort(warnings)
  return warnings
end

return M
