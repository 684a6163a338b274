---@meta native.confined

--- A separate Lua state with the JIT off and a budget.
---@class native.Confined
---@field call fun(self: native.Confined, request: string, bytes: number, seconds: number): string?, string?
---@field close fun(self: native.Confined)

local M = {}

---@param module string a bundled module that returns the function which `call` calls
---@param is_lasting boolean? it then starts sooner, and its memory is never freed
---@return native.Confined
function M.open(module, is_lasting) end

return M
