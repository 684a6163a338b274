--- Percent-encoding, as in URLs.
local M = {}

---@param character string
---@return string
local function escape(character)
  return ("%%%02X"):format(character:byte())
end

--- Keeps letters, digits, ".", "_", "-" and the punctuation in `kept`, which by default is "~".
---@param text string
---@param kept string? none of "%", "]", "^" and "-"
---@return string
function M.encode(text, kept)
  return (text:gsub("[^%w._" .. (kept or "~") .. "-]", escape))
end

return M
