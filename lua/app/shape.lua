--- Building blocks for a schema. A shape turns a YAML node into plain data, or reports why it cannot.
local json = require("base.json")
local number = require("base.json.number")
local quote = require("app.problems").quote
local suggest = require("policy.suggest")

local M = {}

---@class shape.Reading
---@field problems app.Problems
---@field root shape.Shape

--- `name` is the key that holds the node. A reader that reports a problem returns nil.
---@alias shape.Reader fun(node: yaml.Node, name: string, reading: shape.Reading): any

---@class shape.Shape
---@field read shape.Reader
---@field fields table<string, shape.Shape>? of a record
---@field each shape.Shape? of the members of a list or map
---@field step string? how a path names such a member
---@field optional boolean? left empty, it counts as absent

---@class shape.RecordOptions
---@field required string[]?
---@field also string? more advice about an unknown key
---@field finish (fun(record: table, lines: table<string, integer>, line: integer, problems: app.Problems))?

local KIND_NAMES = { map = "a map", list = "a list", scalar = "a single value", null = "empty" }
local BOOLEANS =
  { ["true"] = true, True = true, TRUE = true, ["false"] = false, False = false, FALSE = false }

--- Never repeats the value, which may be a secret put in the wrong place.
---@param node yaml.Node
---@param kind string
---@param name string
---@param reading shape.Reading
---@param suggestion string
---@return boolean
local function expect(node, kind, name, reading, suggestion)
  if node.kind ~= kind then
    local what = string.format("%s must be %s, not %s", quote(name), KIND_NAMES[kind], KIND_NAMES[node.kind])
    reading.problems:add(node.line, what, suggestion)
  end
  return node.kind == kind
end

--- A single value. `convert` gets its text, and returns the value or nil and a message.
---@param convert fun(text: string, name: string): any, string?
---@return shape.Shape
function M.scalar(convert)
  local function read(node, name, reading)
    if not expect(node, "scalar", name, reading, "give it one value, or remove it") then
      return nil
    end
    local value, message = convert(node.text, name)
    if value == nil then
      reading.problems:add(node.line, message)
    end
    return value
  end
  return { read = read }
end

--- Text as written, so `1.10` and `007` stay as they are.
---@param is_valid fun(text: string): any
---@param suggestion string
---@return shape.Shape
function M.text(is_valid, suggestion)
  return M.scalar(function(text, name)
    if is_valid(text) then
      return text
    end
    return nil, string.format("%s is not valid for %s; %s", quote(text), quote(name), suggestion)
  end)
end

---@param what string
---@param choices string[]
---@return shape.Shape
function M.one_of(what, choices)
  return M.scalar(function(text)
    for _, choice in ipairs(choices) do
      if text == choice then
        return text
      end
    end
    return nil, string.format("unknown %s %s; %s", what, quote(text), suggest.hint(text, choices))
  end)
end

--- A list. With `suggestion` it may not be left empty, for a list whose absence means something else.
---@param each shape.Shape
---@param suggestion string?
---@return shape.Shape
function M.list(each, suggestion)
  local function read(node, name, reading)
    if not expect(node, "list", name, reading, suggestion or "start each item with '- '") then
      return nil
    end
    local list = json.array()
    for index, item in ipairs(node.items) do
      list[#list + 1] = each.read(item, name .. "[" .. index .. "]", reading)
    end
    return list
  end
  return { read = read, each = each, step = "[]", optional = not suggestion }
end

--- A map whose keys the author chooses.
---@param key shape.Shape
---@param each shape.Shape
---@return shape.Shape
function M.map(key, each)
  local function read(node, name, reading)
    if not expect(node, "map", name, reading, "write 'name: value' pairs") then
      return nil
    end
    local map = {}
    for _, entry in ipairs(node.entries) do
      local key_node = { kind = "scalar", text = entry.key, line = entry.line, items = {}, entries = {} }
      key.read(key_node, name, reading)
      map[entry.key] = each.read(entry.value, entry.key, reading)
    end
    return map
  end
  return { read = read, each = each, step = ".<name>", optional = true }
end

--- Adds to `homes` the path of every record under `shape` that has `key`.
---@param shape shape.Shape
---@param key string
---@param path string
---@param homes string[]
---@return string[] homes
local function find_homes(shape, key, path, homes)
  if shape.each then
    return find_homes(shape.each, key, path .. shape.step, homes)
  end
  for name, field in pairs(shape.fields or {}) do
    if name == key then
      table.insert(homes, path == "" and "at the top level" or "under " .. path:sub(2))
    end
    find_homes(field, key, path .. "." .. name, homes)
  end
  return homes
end

---@param key string
---@param fields table<string, shape.Shape>
---@param options shape.RecordOptions
---@param reading shape.Reading
---@return string
local function advise_on_unknown_key(key, fields, options, reading)
  if key:find("^[%w_]+:%S") then
    return "put a space after the colon"
  end
  local homes = find_homes(reading.root, key, "", {})
  table.sort(homes, function(a, b)
    return #a < #b or #a == #b and a < b
  end)
  local advice = #homes > 0 and "it belongs " .. table.concat(homes, " or ") or suggest.hint(key, fields)
  return options.also and advice .. " (" .. options.also .. ")" or advice
end

---@param node yaml.Node
---@param fields table<string, shape.Shape>
---@param options shape.RecordOptions
---@param reading shape.Reading
---@return table record, table<string, integer> lines of the keys that were given, valid or not
local function read_fields(node, fields, options, reading)
  local record, lines, problems = {}, {}, reading.problems
  for _, entry in ipairs(node.entries) do
    local key, field = entry.key, fields[entry.key]
    if not field then
      local advice = not problems:is_full() and advise_on_unknown_key(key, fields, options, reading) or nil
      problems:add(entry.line, "unknown key " .. quote(key), advice)
      -- A misspelt key is one mistake: it should not be reported as missing too.
      local meant = advice and suggest.closest(key, fields)
      if meant then
        lines[meant] = lines[meant] or entry.line
      end
    elseif entry.value.kind ~= "null" or not field.optional then
      record[key], lines[key] = field.read(entry.value, key, reading), entry.line
    end
  end
  return record, lines
end

--- A map with fixed keys. `finish` checks the keys against each other and fills in defaults.
---@param fields table<string, shape.Shape>
---@param options shape.RecordOptions?
---@return shape.Shape
function M.record(fields, options)
  options = options or {}
  local function read(node, name, reading)
    if node.kind ~= "null" and node.kind ~= "map" then
      expect(node, "map", name, reading, "write 'key: value' pairs; " .. suggest.hint(nil, fields))
      return nil
    end
    local record, lines = read_fields(node, fields, options, reading)
    for _, key in ipairs(options.required or {}) do
      if not lines[key] then
        reading.problems:add(node.line, quote(name) .. " has no " .. quote(key), "add it")
      end
    end
    if options.finish then
      options.finish(record, lines, node.line, reading.problems)
    end
    return record
  end
  return { read = read, fields = fields, optional = true }
end

---@param text string written without quotes
---@return any
local function plain_value(text)
  if BOOLEANS[text] ~= nil then
    return BOOLEANS[text]
  elseif number.is_text(text) then
    return number.faithful_double(text) or number.box(text)
  end
  return text
end

---@param node yaml.Node
---@return any
local function free_value(node)
  if node.kind == "null" then
    return json.null
  elseif node.kind == "scalar" and node.plain then
    return plain_value(node.text)
  elseif node.kind == "scalar" then
    return node.text
  end
  local container = node.kind == "list" and json.array() or {}
  for index, item in ipairs(node.items) do
    container[index] = free_value(item)
  end
  for _, entry in ipairs(node.entries) do
    container[entry.key] = free_value(entry.value)
  end
  return container
end

--- A map of anything, with JSON's types.
---@type shape.Shape
M.free_map = {
  optional = true,
  read = function(node, name, reading)
    return expect(node, "map", name, reading, "write 'name: value' pairs") and free_value(node) or nil
  end,
}

return M
