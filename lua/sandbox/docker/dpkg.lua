--- Which packages dpkg has installed, and what each needs.
local M = {}

---@class dpkg.Package
---@field lists string[] the names that its lists of files may have
---@field needs string as in a Depends field

---@alias dpkg.Installed table<string, dpkg.Package> by name, also of what they provide

---@param status string the text of dpkg's status file
---@return dpkg.Installed
function M.installed(status)
  local packages, provided = {}, {}
  for paragraph in (status .. "\n\n"):gmatch("(.-)\n\n+") do
    local function field(name)
      return ("\n" .. paragraph):match("\n" .. name .. ": ([^\n]*)") or ""
    end
    local name = field("Package")
    if field("Status"):find(" installed$") then
      packages[name] = packages[name]
        or { lists = { name }, needs = field("Depends") .. "," .. field("Pre%-Depends") }
      table.insert(packages[name].lists, name .. ":" .. field("Architecture"))
      for virtual in field("Provides"):gmatch("([%w.+-]+)[^,]*") do
        provided[virtual] = provided[virtual] or { lists = {}, needs = name }
      end
    end
  end
  return setmetatable(packages, { __index = provided })
end

--- Of several that would do, the first that is installed.
---@param installed dpkg.Installed
---@param name string
---@return string[]
function M.needed_by(installed, name)
  local needed = {}
  for alternatives in installed[name].needs:gmatch("[^,]+") do
    local chosen
    for candidate in alternatives:gmatch("([%w.+-]+)[^|]*") do
      chosen = chosen or installed[candidate] and candidate
    end
    needed[#needed + 1] = chosen
  end
  return needed
end

return M
