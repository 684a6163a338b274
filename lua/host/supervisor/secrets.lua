--- Keeps secrets out of whatever leaves the supervisor. It catches a slip, such as a token in an error; a
--- tool that encodes or splits a secret defeats it.
local M = {}

M.MAX_BYTES = 64 * 1024

---@param text string
---@param secrets table<string, string>
---@return {first: integer, last: integer, name: string}[]? spans in order, the longer first
local function find_all(text, secrets)
  local spans
  for name, value in pairs(secrets) do
    local first, last = text:find(value, 1, true)
    while first do
      spans = spans or {}
      spans[#spans + 1] = { first = first, last = last, name = name }
      first, last = text:find(value, last + 1, true)
    end
  end
  if spans then
    table.sort(spans, function(a, b)
      return a.first < b.first or a.first == b.first and a.last > b.last
    end)
  end
  return spans
end

--- Returns a function that replaces each secret's value with "[secret:NAME]", also where they overlap.
---@param secrets table<string, string>
---@return fun(text: string): string
function M.scrubber(secrets)
  return function(text)
    local spans = find_all(text, secrets)
    if not spans then
      return text
    end
    local pieces, position = {}, 1
    for _, span in ipairs(spans) do
      if span.last >= position then
        pieces[#pieces + 1] = text:sub(position, span.first - 1) .. "[secret:" .. span.name .. "]"
        position = span.last + 1
      end
    end
    return table.concat(pieces) .. text:sub(position)
  end
end

--- Replaces each "{secret:NAME}" in a descriptor's text with the value. Raises if there is no such secret.
---@param text string
---@param secrets table<string, string>
---@return string
function M.fill(text, secrets)
  return (
    text:gsub("{secret:([^}]*)}", function(name)
      return secrets[name]
        or error({ reason = "bad_app", message = "the secret '" .. name .. "' has no value" })
    end)
  )
end

return M
