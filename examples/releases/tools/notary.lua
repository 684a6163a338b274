--- Runs in the app's supervisor, outside the sandbox: the program gets a signature, never the key.
---@type table<string, tools.Definition>
local M = {}

local SHA256_HEX = "^" .. string.rep("%x", 64) .. "$"

M.sign = {
  description = "Sign a document's SHA-256 digest with the app's key.",
  params = {
    digest = { type = "string", required = true, description = "The digest, as 64 hexadecimal digits." },
  },
  run = function(ctx, params)
    if not params.digest:match(SHA256_HEX) then
      return nil, "digest must be 64 hexadecimal digits"
    end
    ctx.log("signing " .. params.digest)
    return {
      signer = ctx.config.signer,
      algorithm = "HMAC-SHA256",
      signature = ctx.crypto.hmac_sha256(ctx.secret("signing_key"), params.digest),
    }
  end,
}

return M
