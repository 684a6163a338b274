--- The values in file requests. What is wrong with one raises a 400 that names the field.
local pathname = require("base.pathname")
local schemas = require("base.schema")

local M = {}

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

return M
