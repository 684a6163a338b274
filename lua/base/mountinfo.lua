--- The kernel's table of mounts, as /proc/PID/mountinfo has it.
local M = {}

---@class mountinfo.Mount
---@field path string
---@field options string those of this mount, starting with "ro" or "rw"
---@field type string
---@field line string

---@param digits string
---@return string
local function unescape(digits)
  return string.char(tonumber(digits, 8))
end

--- Only spaces part the fields: the kernel leaves other blanks, such as a carriage return, in a path.
---@param text string
---@return mountinfo.Mount[]
function M.parse(text)
  local mounts = {}
  for line in text:gmatch("[^\n]+") do
    local path, options, kind = line:match("^[^ ]+ [^ ]+ [^ ]+ [^ ]+ ([^ ]+) ([^ ]+) .-%- ([^ ]+)")
    if path then
      path = path:gsub("\\([0-3][0-7][0-7])", unescape)
      mounts[#mounts + 1] = { path = path, options = options, type = kind, line = line }
    end
  end
  return mounts
end

return M
