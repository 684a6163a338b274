--- Where things are inside an executor. Without the leading slash, each is also a path for the file worker.
local M = {}

M.WORK = "/workspace/work"
M.OUT = "/workspace/out"
M.LOGS = "/workspace/logs/executor"

--- The folder for an execution's files, relative to OUT.
---@param turn string
---@return string
function M.files_folder(turn)
  return (turn:find("^turn_") and turn or "turn_" .. turn) .. "/files"
end

return M
