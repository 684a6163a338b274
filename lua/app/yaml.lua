--- YAML as a tree of text with line numbers. It is built from parser events because lyaml.load hides
--- duplicate keys, guesses types (`no`, `010`, `1:30`) and expands aliases without bound.
local json = require("base.json")
local quote = require("app.problems").quote

local M = {}

---@class yaml.Node
---@field kind "map"|"list"|"scalar"|"null"
---@field line integer
---@field text string as written; empty unless a scalar
---@field plain boolean? written without quotes, so it may be a number or a boolean
---@field items yaml.Node[] of a list
---@field entries yaml.Entry[] of a map, in the file's order

---@class yaml.Entry
---@field key string
---@field line integer
---@field value yaml.Node

---@class yaml.Reader
---@field text string
---@field next_event fun(): table
---@field problems app.Problems
---@field line integer of the last event
---@field by_character string? the text with one byte for each character, as events count them

local MAX_DEPTH = 32
local NULLS = { [""] = true, ["~"] = true, null = true, Null = true, NULL = true }
local NUL_ESCAPES = { "\\0", "\\x00", "\\u0000", "\\U00000000" }
local NO_MEMBERS = {}
local NON_BREAKING_SPACE = "\194\160"

---@param text string
---@return fun(): integer?, string
local function numbered_lines(text)
  local next_line, number = (text .. "\n"):gmatch("([^\n]*)\n"), 0
  return function()
    local line = next_line()
    number = number + 1
    return line and number, line
  end
end

---@param line string
---@return string? what, string? suggestion
local function character_fault(line)
  if not json.is_utf8(line) then
    return "this line is not UTF-8", "save the file as UTF-8"
  elseif line:find("[%z\1-\8\11\12\14-\31\127]") or line:find("\194[\128-\132\134-\159]") then
    return "this line has a control character", "save the file as plain text in UTF-8"
  elseif line:find("^[ %-]*" .. NON_BREAKING_SPACE) or line:find("^[ %-]*[%w_]+:" .. NON_BREAKING_SPACE) then
    return "a non-breaking space stands where YAML needs an ordinary one", "retype the spaces on this line"
  end
end

--- libyaml reports bad characters without a line, and reads a non-breaking space as part of a word.
---@param text string
---@param problems app.Problems
---@return boolean
local function check_characters(text, problems)
  if not text:find("[^\t\r\n -~]") then
    return true
  end
  for number, line in numbered_lines(text) do
    local what, suggestion = character_fault(line)
    if what then
      problems:add(number, what, suggestion)
      return false
    end
  end
  return true
end

---@param text string
---@param line_number integer
---@return string
local function syntax_suggestion(text, line_number)
  for number, line in numbered_lines(text) do
    if number == line_number and line:find("^ *\t") then
      return "indent with spaces, not tabs"
    elseif number == line_number and line:find("^ *```") then
      return "remove the Markdown fence"
    end
  end
  return "check the indentation and brackets, and quote text that holds ': ' or starts with punctuation"
end

---@param reader yaml.Reader
---@param message string libyaml's, with the place of the fault and then that of the construct around it
local function report_syntax_error(reader, message)
  local what = message:match("^(.-) at document") or message:match("^[^\n]*")
  local line = tonumber(message:match("^[^\n]*line: (%d+)")) or reader.line
  local construct, start = message:match("\n(while [^\n]-) at line: (%d+)")
  if construct and tonumber(start) ~= line then
    what = string.format("%s %s that starts on line %s", what, construct, start)
  end
  ---@cast line integer
  reader.problems:add(line, "invalid YAML: " .. what, syntax_suggestion(reader.text, line))
end

--- Returns nil after a syntax error.
---@param reader yaml.Reader
---@return table? event
local function advance(reader)
  local ok, event = pcall(reader.next_event)
  if not ok then
    report_syntax_error(reader, tostring(event))
    return nil
  end
  reader.line = event.start_mark.line + 1
  return event
end

--- lyaml cuts a string short at a NUL, so the escape has to be found in the source.
---@param reader yaml.Reader
---@param event table
---@return boolean
local function has_nul_escape(reader, event)
  reader.by_character = reader.by_character or reader.text:gsub("[\128-\191]", "")
  local source = reader.by_character:sub(event.start_mark.index + 1, event.end_mark.index):gsub("\\\\", "")
  for _, escape in ipairs(NUL_ESCAPES) do
    if source:find(escape, 1, true) then
      return true
    end
  end
  return false
end

---@param kind "map"|"list"|"scalar"|"null"
---@param line integer
---@return yaml.Node
local function new_node(kind, line)
  local items, entries = kind == "list" and {} or NO_MEMBERS, kind == "map" and {} or NO_MEMBERS
  return { kind = kind, line = line, text = "", items = items, entries = entries }
end

---@param reader yaml.Reader
---@param event table
---@return yaml.Node
local function read_scalar(reader, event)
  if event.style == "DOUBLE_QUOTED" and has_nul_escape(reader, event) then
    reader.problems:add(reader.line, "text cannot hold a NUL", "for a backslash, use single quotes")
  end
  local plain = event.style == "PLAIN"
  local node = new_node(plain and NULLS[event.value] and "null" or "scalar", reader.line)
  node.text, node.plain = event.value, plain
  return node
end

--- Returns nil after an error that ends the reading.
---@type fun(reader: yaml.Reader, event: table?, depth: integer): yaml.Node?
local read_node

---@param reader yaml.Reader
---@param depth integer
---@return yaml.Node?
local function read_list(reader, depth)
  local list, event = new_node("list", reader.line), advance(reader)
  while not event or event.type ~= "SEQUENCE_END" do
    local item = read_node(reader, event, depth)
    if not item then
      return nil
    end
    table.insert(list.items, item)
    event = advance(reader)
  end
  return list
end

---@param reader yaml.Reader
---@param depth integer
---@return yaml.Node?
local function read_map(reader, depth)
  local map, first_lines = new_node("map", reader.line), {}
  local event = advance(reader)
  while not event or event.type ~= "MAPPING_END" do
    local key = read_node(reader, event, depth)
    local value = key and read_node(reader, advance(reader), depth)
    if not key or not value then
      return nil
    elseif key.kind == "map" or key.kind == "list" then
      reader.problems:add(key.line, "a key cannot be a " .. key.kind, "quote text that starts with { or [")
    elseif first_lines[key.text] then
      local suggestion = "merge it with the one on line " .. first_lines[key.text]
      reader.problems:add(key.line, "duplicate key " .. quote(key.text), suggestion)
    else
      first_lines[key.text] = key.line
      table.insert(map.entries, { key = key.text, line = key.line, value = value })
    end
    event = advance(reader)
  end
  return map
end

function read_node(reader, event, depth)
  local problems = reader.problems
  if not event then
    return nil
  elseif event.type == "ALIAS" then
    return problems:add(reader.line, "YAML aliases (*name) are not supported", "write the value out")
  elseif event.tag then
    return problems:add(reader.line, "YAML tags (!name) are not supported", "remove it, or quote the text")
  elseif event.type == "SCALAR" then
    return read_scalar(reader, event)
  elseif depth >= MAX_DEPTH then
    return problems:add(reader.line, "more than " .. MAX_DEPTH .. " levels of nesting", "flatten it")
  end
  return (event.type == "MAPPING_START" and read_map or read_list)(reader, depth + 1)
end

--- An empty document, as a stray `---` makes, is not counted.
---@param reader yaml.Reader
---@return yaml.Node?
local function read_only_document(reader)
  local root = new_node("null", 1)
  for event in advance, reader do
    if event.type == "STREAM_END" then
      return root
    elseif event.type == "DOCUMENT_START" then
      local line, node = reader.line, read_node(reader, advance(reader), 0)
      if not node then
        return nil
      elseif root.kind == "null" then
        root = node
      elseif node.kind ~= "null" then
        reader.problems:add(line, "a second YAML document starts here", "remove the '---'")
      end
    end
  end
end

--- Adds what is wrong to `problems`. Returns a tree if there is still one worth checking.
---@param text string
---@param problems app.Problems
---@return yaml.Node?
function M.parse(text, problems)
  if not check_characters(text, problems) then
    return nil
  end
  local next_event = require("yaml").parser(text)
  return read_only_document({ text = text, next_event = next_event, problems = problems, line = 1 })
end

return M
