--- The time that parts the workspace's earlier changes from those that may conflict.
local process = require("native.process")
local task = require("base.task")

local M = {}

local PAUSE_S = 0.001

--- Every earlier change has an earlier stamp than this, and no later one has. Before Linux 6.13 that means
--- waiting for the kernel's next tick.
---@return string nanoseconds
function M.next()
  local first = process.file_time()
  local now = process.file_time()
  while now == first do
    task.sleep(PAUSE_S)
    now = process.file_time()
  end
  return now
end

return M
