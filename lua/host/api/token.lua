--- The access token.
local crypto = require("native.crypto")

local M = {}

--- Returns a test for whether a request carries `token`. It compares digests under a random key, so the time
--- that it takes says nothing about the token.
---@param token string
---@return fun(request: api.Request, further_header: string?): boolean
function M.checker(token)
  local key = crypto.random_hex(32)
  local expected = crypto.hmac_sha256(key, token)
  local function matches(offered)
    return offered ~= nil and crypto.hmac_sha256(key, offered) == expected
  end
  return function(request, further_header)
    local scheme, credentials = (request:header("Authorization") or ""):match("^(%a+) +(.+)$")
    return matches(request:header("X-EXECD-ACCESS-TOKEN"))
      or (scheme ~= nil and scheme:lower() == "bearer" and matches(credentials))
      or (further_header ~= nil and matches(request:header(further_header)))
  end
end

return M
