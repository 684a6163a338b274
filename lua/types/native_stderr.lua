---@meta native.stderr

local M = {}

--- Writes as much as standard error takes without waiting.
---@param text string
---@return integer written
function M.write_some(text) end

return M
