--- Reads the requests that OpenSandbox's clients send. They may have newer fields than Airlock knows, so an
--- unknown field is only named. A misspelt or misplaced one is refused: it was meant to take effect.
local errors = require("base.errors")
local json = require("base.json")
local schemas = require("base.schema")

local M = {}

local MAX_UNKNOWN = 64

--- Where a field of that name belongs, whatever its case and separators.
---@param root schema.Schema
---@param key string
---@return string? path
local function find_elsewhere(root, key)
  local letters = key:lower():gsub("[-_]", "")
  for _, field in ipairs(schemas.all_fields(root)) do
    if field.key:gsub("_", "") == letters then
      return field.parent == "" and field.key or field.parent:gsub("%[%]", "") .. "." .. field.key
    end
  end
end

local read = schemas.reader({
  refuse_unknown = function(reader, schema, key, given)
    if given == json.null then
      return
    elseif #reader.warnings == MAX_UNKNOWN then
      errors.invalid("the body has more than " .. MAX_UNKNOWN .. " unknown fields")
    end
    local parent = ""
    for _, step in ipairs(reader) do
      parent = type(step) == "string" and parent .. step .. "." or parent
    end
    local name, meant = parent .. schemas.shown(key), require("policy.suggest").misspelt(key, schema.fields)
    meant = meant and parent .. meant or find_elsewhere(reader.root, key)
    if meant then
      errors.invalid(("unknown field '%s'; did you mean '%s'?"):format(name, meant))
    end
    table.insert(reader.warnings, ("the field '%s' is unknown, and has no effect"):format(name))
  end,
})

---@param schema schema.Schema
---@param document any
---@return table fields, string[] warnings
function M.read(schema, document)
  local warnings = {}
  local fields = read(schema, document, { warnings = warnings })
  table.sort(warnings)
  return fields, warnings
end

return M
