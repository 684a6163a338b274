--- The option --show of `run`, `serve` and `mcp`.
local errors = require("base.errors")
local fs = require("base.fs")
local pathname = require("base.pathname")
local uv = require("luv")
local views = require("sandbox.view")

local M = {}

local MAX_DIRECTORIES = 64

--- Raises for a directory that no sandbox could be shown, so that a server does not start with it.
---@param given string[]
---@param state string the state directory
---@return string[] absolute and without links, except where one has to be followed inside too
function M.resolve(given, state)
  if #given > MAX_DIRECTORIES then
    errors.raise("usage", "--show can be given at most " .. MAX_DIRECTORIES .. " times")
  end
  local paths = {}
  for _, path in ipairs(given) do
    local real, problem = uv.fs_realpath(path)
    errors.check("usage", real, problem and "--show: " .. fs.describe("find", path, problem))
    if pathname.is_within(real, fs.absolute(state)) then
      errors.raise("usage", "--show: '" .. path .. "' is Airlock's state")
    end
    -- Scripts name an installation by either path.
    local is_plain = path:find("^/") and not (path .. "/"):find("/%.%.?/")
    paths[#paths + 1] = real
    paths[#paths + 1] = is_plain and path:gsub("/+$", "") ~= real and path or nil
  end
  local _, problem = errors.catch(views.of, { system_paths = {}, read_only = paths }, {})
  if problem then
    errors.raise("usage", (problem.message:gsub("^read_only", "--show")))
  end
  return paths
end

return M
