--- Keeps secrets out of whatever leaves the supervisor. It catches a slip, such as a token in an error; a
--- tool that splits a secret, or encodes it in an unusual way, defeats it.
local percent = require("base.percent")

local M = {}

M.MAX_BYTES = 64 * 1024

local SHORT_ESCAPES = { ["\\"] = "\\\\", ["\n"] = "\\n", ["\r"] = "\\r", ["\t"] = "\\t" }

--- A secret as it is, and as it comes out inside JSON text, a Python literal, a URL or a form.
---@param value string
---@return string[]
local function spellings_of(value)
  local escaped, in_url = value:gsub(".", SHORT_ESCAPES), percent.encode(value)
  local in_json = escaped:gsub('"', '\\"')
  return {
    value,
    escaped,
    in_json,
    (in_json:gsub("/", "\\/")),
    (escaped:gsub("'", "\\'")),
    in_url,
    (in_url:gsub("%%2F", "/")),
    (in_url:gsub("%%20", "+")),
  }
end

---@param text string
---@param names table<string, string> by spelling
---@return {first: integer, last: integer, name: string}[]? spans in order, the longer first
local function find_all(text, names)
  local spans
  for value, name in pairs(names) do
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
  local names = {}
  for name, value in pairs(secrets) do
    for _, spelling in ipairs(spellings_of(value)) do
      names[spelling] = name
    end
  end
  return function(text)
    local spans = find_all(text, names)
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
        or error({ code = "bad_app", message = "the secret '" .. name .. "' has no value" })
    end)
  )
end

return M
