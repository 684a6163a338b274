---@meta native.redis

--- Redis's protocol, through hiredis. `relay.redis.link` moves the bytes.
local M = {}

---@class native.RedisReader
local Reader = {}

--- Returns the replies that are now complete. Redis's nil is false, and an error is `{ error = text }`.
---@param bytes string
---@return any[]? replies, string? message
function Reader:feed(bytes) end

function Reader:close() end

---@return native.RedisReader
function M.reader() end

---@param ... string|number the words of one command
---@return string
function M.format(...) end

return M
