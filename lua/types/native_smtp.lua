---@meta native.smtp

--- See src/net/smtp.h.
local M = {}

---@class native.Delivery
---@field close fun(self: native.Delivery) asks it to give up

--- `notify` is called once, perhaps before this returns.
---@param server {url: string, from: string, username: string?, password: string?, allow_plain_text: boolean?}
---@param recipients string[] at most 100
---@param message string
---@param notify fun(failure: string?, is_in_doubt: boolean)
---@return native.Delivery
function M.start(server, recipients, message, notify) end

return M
