--- Where things are inside an executor. Without the leading slash, each is also a path for the file worker.
local M = {}

M.WORK = "/workspace/work"
M.OUT = "/workspace/out"
M.LOGS = "/workspace/logs/executor"

--- The side files are in the evidence, where no program can reach them.
M.EVENTS_FILE = "comm_recorded_events.json"
M.DELTAS_FILE = "delta_aggregates.json"
M.MAX_SIDE_FILE_BYTES = 4 * 1024 * 1024

--- The folder for an execution's files, relative to OUT.
---@param turn string
---@return string
function M.files_folder(turn)
  return (turn:find("^turn_") and turn or "turn_" .. turn) .. "/files"
end

return M
