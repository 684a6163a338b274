---@meta native.editor

--- libedit, on standard input and output. Loading it takes over the terminal's settings while it reads.
local M = {}

--- Blocks until a line is entered. Tab calls `complete` with the text before the cursor.
---@param prompt string
---@param complete fun(before: string): string?, string? what to insert, and lines of choices to show
---@return string? line, boolean? was_interrupted otherwise nil means the end of input
function M.read(prompt, complete) end

--- Replaces the history with that of the file.
---@param path string
function M.load_history(path) end

---@param entry string
---@param path string? to save the history in, with mode 0600
function M.remember(entry, path) end

return M
