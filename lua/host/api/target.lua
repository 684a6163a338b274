--- A request's target, split before it is decoded, so that %2F and %26 separate nothing.
local errors = require("base.errors")
local percent = require("base.percent")

local M = {}

---@param text string
---@return string
local function decode(text)
  local decoded = percent.decode(text)
  if decoded:find("\0", 1, true) then
    errors.invalid("the URL holds a NUL byte")
  end
  return decoded
end

---@param target string
---@return string path, string query neither is decoded
function M.split(target)
  return target:gsub("^https?://[^/?]*", ""):match("^([^?]*)%??(.*)$")
end

---@param path string
---@return string[]
function M.segments(path)
  local segments, is_plain = {}, not path:find("[%%%z]")
  for segment in (path .. "/"):gmatch("([^/]*)/") do
    segments[#segments + 1] = is_plain and segment or decode(segment)
  end
  return segments
end

---@param query string
---@return table<string, string[]>
function M.parse_query(query)
  local values = {}
  if query == "" then
    return values
  end
  for pair in query:gsub("%+", " "):gmatch("[^&]+") do
    local name, value = pair:match("^([^=]*)=?(.*)$")
    name = decode(name)
    values[name] = values[name] or {}
    table.insert(values[name], decode(value))
  end
  return values
end

return M
