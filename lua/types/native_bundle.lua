---@meta native.bundle

--- What is compiled into the executable: Lua modules by name, and guest files as "guest/PATH".
---@class native.bundle
---@field load fun(module: string): function?
---@field read fun(name: string): string
---@field names fun(prefix: string): string[] without the prefix
local M = {}

return M
