---@meta native.closer

local M = {}

--- Closes `fd` on the thread pool and returns at once. Does nothing if it is closed already.
---@param fd native.Fd
function M.close(fd) end

return M
