--- The values in file requests. What is wrong with one raises a 400 that names the field.
local errors = require("base.errors")
local pathname = require("base.pathname")
local schemas = require("base.schema")

local M = {}

--- Larger than any real count, and still exact.
local MAX_COUNT = 2 ^ 53

---@type schema.Schema
M.PATH = { pattern = "^%Z+$", max = 4095, wanted = "a string of 1 to 4095 bytes without NUL" }

--- The wire has a mode's octal digits written as a decimal number, and 0 for none.
---@type table<string, schema.Schema>
M.PERMISSIONS = {
  mode = {
    prepare = schemas.replacing(0, nil),
    convert = function(given)
      local digits = type(given) == "number" and tostring(given):match("^[0-7][0-7]?[0-7]?[0-7]?$")
      return digits and tonumber(digits, 8) or nil
    end,
    wanted = "a number of up to four octal digits, such as 644",
  },
  owner = schemas.C_STRING,
  group = schemas.C_STRING,
}

--- The absolute, normal form of a path that the client sent. The worker decides whether it is allowed.
---@param base string
---@param path any
---@return string
function M.absolute(base, path)
  schemas.read(M.PATH, path, { root_name = "path" })
  return pathname.normalize(path:find("^/") and path or base .. "/" .. path)
end

---@param request api.Request
---@return string
function M.required_path(request)
  local path = request:query("path")
  if not path or path == "" then
    errors.raise("missing_query", "the query parameter 'path' is missing")
  end
  return path --[[@as string]]
end

---@param request api.Request
---@param name string
---@param least integer
---@return number?
function M.query_count(request, name, least)
  local text = request:query(name)
  if not text or text == "" then
    return nil
  end
  local count = text:find("^%d+$") and tonumber(text)
  if not count or count < least then
    errors.invalid(("%s must be a whole number of at least %d"):format(name, least))
  end
  return math.min(count --[[@as number]], MAX_COUNT)
end

return M
