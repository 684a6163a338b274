---@meta native.crypto

--- All three return hexadecimal text.
---@class native.crypto
---@field sha256 fun(data: string): string
---@field hmac_sha256 fun(key: string, data: string): string
---@field random_hex fun(bytes: integer): string
local M = {}

return M
