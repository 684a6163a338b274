--- Finds an app's files that Airlock would pass over. A misnamed override leaves the shipped policy in force.
local fs = require("base.fs")
local suggest = require("policy.suggest")
local uv = require("luv")

local M = {}

local FOLDERS = { "profiles", "policy", "seccomp" }
local SLIPS = { policies = "policy" }

---@param directory string
---@return string? name of one
local function some_lua_file(directory)
  for _, name in ipairs(fs.list(directory) or {}) do
    if name:find("%.lua$") then
      return name
    end
  end
end

---@param findings checking.Findings
---@param app app.App
function M.check(findings, app)
  for _, name in ipairs(fs.list(app.directory) or {}) do
    local meant = SLIPS[name] or suggest.closest(name, FOLDERS)
    local file = meant and meant ~= name and some_lua_file(app.directory .. "/" .. name)
    if file and not app.own_paths[app.directory .. "/" .. name] then
      findings:error(name .. "/" .. file .. ":1", "nothing reads '%s/'; did you mean '%s/'?", name, meant)
    end
  end
  for _, folder in ipairs(FOLDERS) do
    for _, name in ipairs(fs.list(app.directory .. "/" .. folder) or {}) do
      local path, stem = folder .. "/" .. name, name:match("^[%w_-]+")
      local is_file = (uv.fs_stat(app.directory .. "/" .. path) or {}).type == "file"
      if is_file and stem and not app.sources[folder .. "/" .. stem .. ".lua"] and not name:find("%.md$") then
        findings:warn(not app.sources[path] and path .. ":1" or nil, "this is not read; name it %s.lua", stem)
      end
    end
  end
end

return M
