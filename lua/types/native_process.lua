---@meta native.process

local M = {}

--- Starts one of Airlock's own processes, with a socket as its standard input.
---@param executable string
---@param name string
---@return integer? pid, native.Fd|string socket or message
function M.start(executable, name) end

--- Blocks until a child that has been told to end is gone.
---@param pid integer
function M.wait(pid) end

--- See src/sandbox/privilege.h.
---@param uid integer?
---@param gid integer?
---@return true? dropped, string? message
function M.drop_privileges(uid, gid) end

return M
