---@meta native.directory

local M = {}

--- The names in a directory, sorted. Use it in place of luv's fs_scandir, which leaks. With `done`, it works
--- off the loop and passes the results to that.
---@param path string
---@param done function?
---@return string[]? names
---@return string? message like luv's
---@return ("file"|"directory"|"link"|"other")[]? kinds
function M.list(path, done) end

return M
