--- What `ctx.files` and `ctx.storage` share: names that stay inside a folder, and bounded reads.
local task = require("base.task")
local uv = require("luv")

local M = {}

M.MAX_BYTES = 64 * 1024 * 1024

--- A name may come straight from the program.
---@param name any
---@return string? problem
function M.problem_with_name(name)
  local is_plain = type(name) == "string" and name:find("^[^/%c][^%c]*$")
  if not is_plain or ("/" .. name .. "/"):find("/%.%./") then
    return "a file's name must be a relative path without '..'"
  end
end

--- Closes the file. Call it in a task.
---@param file native.Fd
---@param name string
---@return string? data, string? message
function M.read(file, name)
  local status = uv.fs_stat(file:path())
  local data, problem
  if not status or status.type ~= "file" then
    problem = "it is not a regular file"
  elseif status.size > M.MAX_BYTES then
    problem = "it is larger than 64 MiB"
  else
    data, problem = task.await_fs(uv.fs_read, tonumber(file:path():match("%d+$")), status.size, 0)
  end
  file:close()
  return data, problem and "cannot read '" .. name .. "': " .. problem
end

return M
