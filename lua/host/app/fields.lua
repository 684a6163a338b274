--- The shapes of values that occur in several parts of a descriptor.
local shape = require("host.app.shape")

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

M.mode = shape.one_of("mode", { "native", "none", "local", "docker", "external" })

return M
