--- From typed text to code: whether an entry is complete, and whether it has a value to show.
local M = {}

--- A line that starts so carries on the expression before it.
local CONTINUATIONS = { "^%s*[-+*/%%^<>.:,=~]", "^%s*and%f[^%w_]", "^%s*or%f[^%w_]" }

---@param text string
---@return boolean
local function is_expression(text)
  return loadstring("return " .. text) ~= nil and loadstring("_ = " .. text) ~= nil
end

--- A `local` would end with its entry, which nobody at a prompt wants.
---@param text string
---@return string
local function without_local(text)
  local rest = text:match("^%s*local%s+(.*)$")
  if not rest or not loadstring(text) then
    return text
  end
  return rest:find("^[%w_,%s]+$") and not rest:find("^function%s") and rest .. " = nil" or rest
end

---@param text string
---@param name string
---@return function? chunk, string? message, boolean? is_incomplete
function M.compile(text, name)
  text = text:gsub("^=", "")
  local chunk, as_expression = loadstring("return " .. text, name)
  if chunk then
    return chunk
  end
  local as_statement
  chunk, as_statement = loadstring(without_local(text), name)
  if chunk then
    return chunk
  end
  local function wants_more(message)
    local is_in_short_string = message:find(": unfinished string near") and not text:find("\\z?$")
    return message:find("near '<eof>'$") ~= nil and not is_in_short_string
  end
  return nil, as_statement, wants_more(as_statement) or wants_more(as_expression)
end

---@param line string
---@return boolean
local function continues(line)
  for _, pattern in ipairs(CONTINUATIONS) do
    if line:find(pattern) then
      return not line:find("^%s*%-%-") and not line:find("^%s*::")
    end
  end
  return false
end

--- A script as one chunk, in which each expression that stands alone is passed to the chunk's argument. Lines
--- keep their numbers.
---@param script string
---@param name string
---@return function? chunk, string? message
function M.compile_script(script, name)
  local lines, pieces, entry, closing = {}, {}, nil, "local airlock_show = ...; "
  for line in (script:gsub("^\239\187\191", ""):gsub("^#![^\n]*", "") .. "\n"):gmatch("([^\n]*)\n") do
    lines[#lines + 1] = line
  end
  for number, line in ipairs(lines) do
    entry = entry and entry .. "\n" .. line or line
    local chunk, _, is_incomplete = M.compile(entry, name)
    if number == #lines or not (is_incomplete or chunk and continues(lines[number + 1])) then
      local expression = entry:gsub(";%s*$", "")
      local is_shown = loadstring("return airlock_show(" .. expression .. "\n)") and is_expression(expression)
      -- The bracket closes on the next line, since this one may end in a comment.
      pieces[#pieces + 1] = closing .. (is_shown and "airlock_show(" .. expression or entry)
      entry, closing = nil, is_shown and "); " or ""
    end
  end
  return loadstring(table.concat(pieces, "\n") .. (closing == "" and "" or "\n" .. closing), name)
end

return M
