---@meta native.terminal

--- The terminal apart from line editing: Ctrl-C as a Lua error, and the width. Loading it catches SIGINT.
local M = {}

--- Like pcall, with one result. Ctrl-C raises an error in `body` that no pcall within it can hold. If the
--- body is stuck in C, the third Ctrl-C ends the process.
---@param body fun(): any
---@return boolean ok, any value
function M.protect(body) end

--- While held, the error waits. The event loop's callbacks must not get it.
---@param is_held boolean
function M.hold_interrupt(is_held) end

---@return boolean
function M.is_interrupted() end

--- Outside `protect`: whether a Ctrl-C was pending, which it no longer is.
---@return boolean
function M.take_interrupt() end

---@return integer? columns of the terminal on standard output
function M.columns() end

return M
