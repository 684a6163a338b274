--- Keeps secrets out of whatever leaves the supervisor. It catches a slip, such as a token in an error; a
--- tool that encodes or splits a secret defeats it.
local M = {}

---@param text string
---@param value string
---@param replacement string
---@return string
local function replace_all(text, value, replacement)
  local first, last = text:find(value, 1, true)
  if not first then
    return text
  end
  local pieces, position = {}, 1
  while first do
    pieces[#pieces + 1], position = text:sub(position, first - 1), last + 1
    first, last = text:find(value, position, true)
  end
  pieces[#pieces + 1] = text:sub(position)
  return table.concat(pieces, replacement)
end

--- Returns a function that replaces each secret's value with "[secret:NAME]".
---@param secrets table<string, string>
---@return fun(text: string): string
function M.scrubber(secrets)
  local names = {}
  for name in pairs(secrets) do
    names[#names + 1] = name
  end
  -- Longest first, or a secret that contains another would be left partly readable.
  table.sort(names, function(a, b)
    return #secrets[a] > #secrets[b]
  end)
  return function(text)
    for _, name in ipairs(names) do
      text = replace_all(text, secrets[name], "[secret:" .. name .. "]")
    end
    return text
  end
end

return M
