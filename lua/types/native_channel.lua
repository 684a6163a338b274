---@meta native.channel

--- A message is { type = "...", name = value or list of values, fds = list }. Received values are strings,
--- and a list only if the name ends in "[]". Sending duplicates the descriptors.
---@class native.Channel
---@field send fun(self: native.Channel, message: table)
---@field close fun(self: native.Channel)

local M = {}

---@param socket native.Fd duplicated
---@param receive fun(message: table?) called with nil when the peer is gone
---@return native.Channel? channel, string? message
function M.open(socket, receive) end

return M
