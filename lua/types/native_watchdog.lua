---@meta native.watchdog

local M = {}

--- Ends the process with status 125 if it computes for this long before the next call. Time spent waiting or
--- suspended does not count.
---@param cpu_seconds integer
function M.reset(cpu_seconds) end

return M
