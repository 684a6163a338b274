--- The shapes of values that occur in several parts of a descriptor.
local quote = require("app.problems").quote
local shape = require("app.shape")

local M = {}

local LONGEST_NAME = 128

---@param text string
---@return boolean
local function stays_inside_app(text)
  return text:find("^[^/%c][^%c]*$") ~= nil
    and not text:find("\\", 1, true)
    and not ("/" .. text .. "/"):find("/../", 1, true)
end

--- Names end up in paths, URLs and Redis keys.
---@param text string
---@return boolean
local function is_name(text)
  return #text <= LONGEST_NAME and text:find("^[%w_\128-\255][%w_.@\128-\255-]*$") ~= nil
end

M.text = shape.text(function(text)
  return text:find("%S")
end, "it cannot be blank")

M.name =
  shape.text(is_name, "use letters, digits, _ and, after the first, . @ - (" .. LONGEST_NAME .. " at most)")

M.ref =
  shape.text(stays_inside_app, "write a path relative to the app's directory, with '/' and without '..'")

M.variable = shape.text(function(text)
  return text:find("^[%a_][%w_]*$")
end, "write the name of an environment variable, without '$'")

M.http_url = shape.text(function(text)
  return text:find("^https?://%S+$")
end, "write a URL that starts with https:// or http://")

---@param suggestion string
---@param is_valid fun(amount: number): boolean
---@return shape.Shape
function M.amount(suggestion, is_valid)
  return shape.scalar(function(text, name)
    local value = tonumber(text:match("^%s*([%d.]+)%s*$"))
    if value and value < 2 ^ 53 and is_valid(value) then
      return value
    end
    return nil, string.format("%s is not valid for %s; %s", quote(text), quote(name), suggestion)
  end)
end

M.cost = M.amount("write a number such as 5 or 0.25", function(value)
  return value >= 0
end)

M.seconds = M.amount("write a number of seconds above zero", function(value)
  return value > 0 and value < 2 ^ 32
end)

M.mode = shape.one_of("mode", { "native", "none", "local", "docker", "external" })

return M
