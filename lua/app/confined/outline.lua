--- Where the keys of a Lua file's tables are written. Lua keeps no such record, so this reads the text, which
--- must have compiled. A value that the file computes is placed at the nearest key that leads to it.
local M = {}

local OPENERS = { ["("] = true, ["["] = true, ["function"] = true, ["do"] = true, ["if"] = true }
local CLOSERS = { [")"] = true, ["]"] = true, ["}"] = true, ["end"] = true, ["until"] = true }
local CONTINUES = { [".."] = true, ["and"] = true, ["or"] = true, ["*"] = true, ["+"] = true, ["^"] = true }
local CONSTANTS = { ["true"] = true, ["false"] = false }
local NO_TOKEN = { text = "" }
OPENERS["repeat"] = true

---@alias outline.Token {text: string, line: integer, is_name: boolean?, value: any}
---@alias outline.Entry {parts: string[], line: integer, value: any}

---@param text string
---@param at integer of the opening quote
---@return integer last
local function end_of_quoted(text, at)
  local stops = "[\\" .. text:sub(at, at) .. "]"
  local found = text:find(stops, at + 1)
  while found and text:sub(found, found) == "\\" do
    found = text:find(stops, found + 2)
  end
  return found or #text
end

---@param text string
---@param at integer
---@return integer last, outline.Token? token none for a comment
local function read_token(text, at)
  local dashes, level = text:match("^(%-?%-?)%[(=*)%[", at)
  if level and dashes ~= "-" then
    local first, last = text:find("]" .. level .. "]", at, true)
    local value = first and text:sub(at + #level + 2, first - 1)
    return last or #text, dashes == "" and { text = '"', value = value } or nil
  elseif text:find("^%-%-", at) then
    return (text:find("[\r\n]", at) or #text + 1) - 1
  elseif text:find("^[\"']", at) then
    local last = end_of_quoted(text, at)
    return last, { text = '"', value = text:sub(at + 1, last - 1) }
  end
  local name = text:match("^[%a_\128-\255][%w_\128-\255]*", at)
  local word = name or text:match("^%d[%w.]*", at) or text:match("^[=~<>]=", at) or text:match("^%.+", at)
  word = word or text:sub(at, at)
  local value = CONSTANTS[word]
  return at + #word - 1, { text = word, is_name = name ~= nil, value = not name and tonumber(word) or value }
end

---@param text string
---@return outline.Token[]
local function tokens_of(text)
  text = text:gsub("\r\n?", "\n")
  local tokens, line, next_break = {}, 1, text:find("\n", 1, true)
  local at = text:find("%S")
  while at do
    while next_break and next_break < at do
      line, next_break = line + 1, text:find("\n", next_break + 1, true)
    end
    local last, token = read_token(text, at)
    if token then
      token.line, tokens[#tokens + 1] = line, token
    end
    at = text:find("%S", last + 1)
  end
  return setmetatable(tokens, {
    __index = function()
      return NO_TOKEN
    end,
  })
end

---@param path string such as "env.pass[2]"
---@return string[]
local function split(path)
  local parts = {}
  for part in path:gmatch("[^.%[%]]+") do
    parts[#parts + 1] = part
  end
  return parts
end

--- The key of the item of a table that starts at `index`, if it has one, and where its value starts.
---@param tokens outline.Token[]
---@param index integer
---@return string? key, integer value_index
local function key_at(tokens, index)
  if tokens[index].is_name and tokens[index + 1].text == "=" then
    return tokens[index].text, index + 2
  elseif tokens[index].text == "[" and tokens[index + 1].value and tokens[index + 2].text == "]" then
    return tostring(tokens[index + 1].value), index + 4
  end
  return nil, index
end

--- The dotted name that the "=" at `index` assigns to.
---@param tokens outline.Token[]
---@param index integer
---@return string
local function assigned_name(tokens, index)
  local token = tokens[index - 1]
  if token.text == "]" and type(tokens[index - 2].value) == "string" then
    return assigned_name(tokens, index - 3) .. "." .. tokens[index - 2].value
  elseif tokens[index - 2].text == "." then
    return assigned_name(tokens, index - 2) .. "." .. token.text
  end
  return token.text
end

---@class confined.Outline
---@field duplicates {key: string, line: integer, first_line: integer}[] keys that one table has twice
---@field pasted_line integer? the first with a curly quote or a non-breaking space outside strings
---@field package entries outline.Entry[]
---@field package strings table<string, integer> the first line of each
---@field package return_line integer
local Outline = {}
Outline.__index = Outline

---@package
---@param path string
---@param line integer
---@param tokens outline.Token[]
---@param value_index integer
function Outline:add(path, line, tokens, value_index)
  local entry = { parts = split(path), line = line }
  if not CONTINUES[tokens[value_index + 1].text] then
    entry.value = tokens[value_index].value
  end
  self.entries[#self.entries + 1] = entry
end

---@package
---@param frame table of the table that the item is in
---@param tokens outline.Token[]
---@param index integer
function Outline:add_item(frame, tokens, index)
  local key, value_index = key_at(tokens, index)
  local line = tokens[index].line
  if key and frame.seen[key] then
    table.insert(self.duplicates, { key = key, line = line, first_line = frame.seen[key] })
  elseif key then
    frame.seen[key] = line
  else
    frame.count = frame.count + 1
  end
  frame.item = frame.path .. "." .. (key or frame.count)
  self:add(frame.item, line, tokens, value_index)
end

---@param text string
---@return confined.Outline
function M.of(text)
  local outline = setmetatable({ entries = {}, strings = {}, duplicates = {}, return_line = 1 }, Outline)
  local tokens, frames = tokens_of(text), { {} }
  for index, token in ipairs(tokens) do
    local frame, before = frames[#frames], tokens[index - 1].text
    if frame.seen and token.text ~= "}" and (before == "{" or before == "," or before == ";") then
      outline:add_item(frame, tokens, index)
    end
    if token.text:find("\194\160") or token.text:find("\226\128[\152\153\156\157]") then
      outline.pasted_line = outline.pasted_line or token.line
    end
    if token.text == "{" then
      local path = frame.item or before == "=" and assigned_name(tokens, index - 1) or ""
      frames[#frames + 1] = { path = path, seen = {}, count = 0 }
    elseif OPENERS[token.text] then
      if token.text == "(" and tokens[index - 1].is_name and tokens[index - 4].text == "function" then
        outline:add(assigned_name(tokens, index), token.line, tokens, index)
      end
      frames[#frames + 1] = {}
    elseif CLOSERS[token.text] and #frames > 1 then
      frames[#frames] = nil
    elseif token.text == "=" and not frame.seen then
      outline:add(assigned_name(tokens, index), token.line, tokens, index + 1)
    elseif token.text == "return" and #frames == 1 then
      outline.return_line = token.line
    elseif token.text == '"' and token.value then
      outline.strings[token.value] = outline.strings[token.value] or token.line
    end
  end
  return outline
end

--- Zero is no match. The entry's first part may be the name of a variable.
---@param entry outline.Entry
---@param parts string[]
---@param value any
---@return integer
local function likeness(entry, parts, value)
  local own, shared = entry.parts, 0
  local has_value = value ~= nil and entry.value == value
  if has_value and tonumber(own[#own]) and tonumber(parts[#parts]) and own[#own] ~= parts[#parts] then
    own = { unpack(own) }
    own[#own] = parts[#parts]
  end
  while shared < #parts and own[#own - shared] == parts[#parts - shared] do
    shared = shared + 1
  end
  if shared == 0 or shared < #own - 1 or shared == 1 and tonumber(own[#own]) and not has_value then
    return 0
  end
  local agreement = has_value and 2 or (entry.value == nil or value == nil) and 1 or 0
  return shared * 100 + agreement * 150 + (shared == #own and 2 or 0) + (own == entry.parts and 1 or 0)
end

--- The line that sets `path`. Where several might, as in the branches of an `if`, `value` tells them apart.
---@param path string such as "limits.timeout_s" or "read_only[2]"
---@param value any
---@return integer line, boolean found false if it is only the line of the file's `return`
function Outline:line_of(path, value)
  local parts = split(path)
  while #parts > 0 do
    local line, best = nil, 0
    for _, entry in ipairs(self.entries) do
      local score = likeness(entry, parts, value)
      if score > best then
        line, best = entry.line, score
      end
    end
    line = line or self.strings[value or false]
    if line then
      return line, true
    end
    parts[#parts], value = nil, nil
  end
  return self.return_line, false
end

--- The first line that has this string.
---@param text string
---@return integer?
function Outline:line_of_string(text)
  return self.strings[text]
end

return M
