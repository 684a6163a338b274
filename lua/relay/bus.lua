--- An app's `data_bus`, ready for use.
local addresses = require("relay.redis.address")
local errors = require("base.errors")

local M = {}

local DEFAULT_LEASE_S = 30

---@class services.Bus
---@field address redis.Address
---@field lease_s number

--- The descriptor has been checked, so its URL is valid.
---@param settings {url: string, lease_s: number?}
---@param secrets table<string, string>
---@return services.Bus
function M.of(settings, secrets)
  local address = assert(addresses.parse(settings.url))
  local name = address.password and address.password:match("^{secret:(.*)}$")
  if name then
    address.password = errors.check("bad_app", secrets[name], "the secret '" .. name .. "' has no value")
  end
  return { address = address, lease_s = settings.lease_s or DEFAULT_LEASE_S }
end

return M
