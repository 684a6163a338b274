--- What the host and an external worker agree on.
local crypto = require("native.crypto")

local M = {}

M.OBJECTS = { "payload", "input", "output" }
--- The worker's exit statuses when it has no output to show.
M.EXIT_UPLOAD_FAILED, M.EXIT_NOT_STARTED, M.EXIT_DAMAGED, M.EXIT_REPEATED = 74, 75, 76, 77

--- Each object has its own key, so that none can stand in for another.
---@param secret string
---@param object string
---@return string
function M.key(secret, object)
  return crypto.hmac_sha256(secret, object)
end

return M
