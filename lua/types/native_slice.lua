---@meta native.slice

local M = {}

--- Resumes a coroutine within a budget. See src/script/budget.h.
---@param thread thread
---@param max_bytes number
---@param yield_after_s number
---@param fail_after_s number
---@return "finished"|"failed"|"timed_out"|"out_of_memory"|"waiting"|"busy" state, any problem
function M.resume(thread, max_bytes, yield_after_s, fail_after_s) end

return M
