--- The text of Airlock's own profiles, rules and policy, so that a rule there has a place too.
local bundle = require("native.bundle")

local M = {}

--- Comes before the name of a file that is built in.
M.PREFIX = "shipped:"

---@type table<string, confined.Outline>
local outlines = {}

---@param file string such as "profiles/strict.lua"
---@return string?
function M.text(file)
  return bundle.read("text/" .. file)
end

---@param file string
---@return confined.Outline
function M.outline(file)
  outlines[file] = outlines[file] or require("app.confined.outline").of(M.text(file) or "")
  return outlines[file]
end

--- The place of the first mention of a string.
---@param file string
---@param text string
---@return string
function M.place_of_string(file, text)
  return M.PREFIX .. file .. ":" .. (M.outline(file):line_of_string(text) or 1)
end

return M
