--- The values in file requests. Each function returns the usable form, or raises a 400 that names the field.
local errors = require("base.errors")
local json = require("base.json")

local M = {}

local PATH_MAX_BYTES = 4095
local SET_ID_BITS = tonumber("6000", 8)
--- Larger than any real count, and still exact.
local LARGEST_COUNT = 2 ^ 53

---@param value any
---@return boolean
function M.is_absent(value)
  return value == nil or value == json.null
end

---@param value any
---@param kind json.Type
---@param what string
---@return any value
function M.typed(value, kind, what)
  if json.type(value) ~= kind then
    errors.invalid(("%s must be %s %s"):format(what, kind:find("^[aeiou]") and "an" or "a", kind))
  end
  return value
end

---@param value any
---@param what string
---@return string
function M.path(value, what)
  if M.is_absent(value) or value == "" then
    errors.invalid(what .. " is missing or empty")
  elseif M.typed(value, "string", what):find("\0", 1, true) then
    errors.invalid(what .. " contains a NUL byte")
  elseif #value > PATH_MAX_BYTES then
    errors.invalid(("%s is longer than %d bytes"):format(what, PATH_MAX_BYTES))
  end
  return value
end

--- Resolves "." and ".." as text. The worker decides whether the result is allowed.
---@param base string
---@param path string
---@return string
function M.absolute(base, path)
  local parts = {}
  for part in (path:find("^/") and path or base .. "/" .. path):gmatch("[^/]+") do
    if part == ".." then
      table.remove(parts)
    elseif part ~= "." then
      parts[#parts + 1] = part
    end
  end
  return "/" .. table.concat(parts, "/")
end

--- The wire has octal digits written as a decimal number. Absent and 0 give nil.
---@param value any
---@return integer?
local function mode_bits(value)
  if M.is_absent(value) or value == 0 then
    return nil
  end
  local digits = type(value) == "number" and tostring(value):match("^[0-7][0-7]?[0-7]?[0-7]?$")
  if not digits then
    errors.invalid("mode must be a number of up to four octal digits, such as 644")
  end
  return tonumber(digits, 8)
end

---@param value any
---@param what string
---@return string?
local function account(value, what)
  if M.is_absent(value) then
    return nil
  elseif M.typed(value, "string", what):find("\0", 1, true) then
    errors.invalid(what .. " contains a NUL byte")
  end
  return value
end

--- Copies an entry's mode, owner and group into a call.
---@param call table
---@param entry table
---@param default_mode string? in octal
---@return table call
function M.with_permissions(call, entry, default_mode)
  call.mode = mode_bits(entry.mode) or default_mode and tonumber(default_mode, 8)
  call.owner, call.group = account(entry.owner, "owner"), account(entry.group, "group")
  return call
end

---@param mode integer
---@return boolean
function M.is_set_id(mode)
  return bit.band(mode, SET_ID_BITS) ~= 0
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
  return math.min(count --[[@as number]], LARGEST_COUNT)
end

return M
