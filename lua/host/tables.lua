--- Plain data.
local M = {}

--- Compares by content, at any depth. Metatables do not count, and neither value may have a cycle.
---@param a any
---@param b any
---@return boolean
function M.same(a, b)
  if a == b or type(a) ~= "table" or type(b) ~= "table" then
    return a == b
  end
  for key, value in pairs(a) do
    if not M.same(value, b[key]) then
      return false
    end
  end
  for key in pairs(b) do
    if a[key] == nil then
      return false
    end
  end
  return true
end

return M
