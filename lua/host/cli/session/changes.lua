--- What `diff` and `commit` share.
local failure = require("host.failure")
local uv = require("luv")

local M = {}

local EXIT_BROKEN_PIPE = 141

---@param parser table
function M.define_workspace(parser)
  parser
    :option("--workspace", "Which overlay, if the session has several. Default: the first.")
    :argname("PATH")
end

--- As the server knows it.
---@param path string?
---@return string?
function M.workspace(path)
  if path == "" then
    failure.raise("usage", "--workspace must not be empty")
  end
  return path and (uv.fs_realpath(path) or path)
end

---@param bytes string
function M.write(bytes)
  local problem = select(2, io.stdout:write(bytes)) or select(2, io.stdout:flush())
  if problem and problem:find("Broken pipe", 1, true) then
    os.exit(EXIT_BROKEN_PIPE) -- quietly, as after `| head`
  elseif problem then
    failure.raise("unavailable", "cannot write the output: " .. problem)
  end
end

return M
