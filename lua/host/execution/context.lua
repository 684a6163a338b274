--- The portable context: who is asking, and what they have turned off. Only the supervisor gets it.
local errors = require("base.errors")
local json = require("base.json")

local M = {}

---@class execution.Identity
---@field tenant string?
---@field project string?
---@field user string?
---@field roles string[]
---@field permissions string[]
---@field identity_authority string?
---@field session string?
---@field conversation string?
---@field turn string? safe as one component of a path

---@class execution.Context
---@field request execution.Identity
---@field app_call table<string, any>
---@field discovery table<string, any>?
---@field client_policy table<string, any>?
---@field accounting table<string, any>?
---@field disabled_tools string[]
---@field recording execution.Recording?

--- Which of the events that tools emit are kept.
---@class execution.Recording
---@field enabled boolean?
---@field filter string[]? types, each of which may end in *
---@field max_events integer?

---@class execution.CommSpec
---@field conversation string?
---@field turn string?
---@field recording execution.Recording

M.MAX_BYTES = 1024 * 1024
local MAX_DEPTH = 32
local LONGEST_TURN = 200
local MAX_ERRORS = 50

local REQUEST_FIELDS = {
  tenant = "string",
  project = "string",
  user = "string",
  roles = "array",
  permissions = "array",
  identity_authority = "string",
  session = "string",
  conversation = "string",
  turn = "string",
}
local CONTEXT_FIELDS = {
  request = "object",
  app_call = "object",
  discovery = "object",
  client_policy = "object",
  accounting = "object",
  disabled_tools = "array",
  recording = "object",
}
local CLIENT_POLICY_FIELDS = { allowed_tools = "array", disabled_tools = "array", namespaces = "object" }
local RECORDING_FIELDS = { enabled = "boolean", filter = "array", max_events = "integer" }
local TYPE_NAMES = {
  null = "null",
  boolean = "a boolean",
  integer = "a number",
  number = "a number",
  string = "a string",
  array = "a list",
  object = "an object",
}
local ADVICE = {
  boolean = "write true or false",
  integer = "write a whole number",
  string = "write it in double quotes",
  array = 'write ["a", "b"]',
  object = "write {...}",
}

---@param faults string[]
---@param path string
---@param value any
---@param wanted string
---@return boolean
local function check_type(faults, path, value, wanted)
  local found = json.type(value)
  if found ~= wanted then
    local what = string.format("%s must be %s, not %s", path, TYPE_NAMES[wanted], TYPE_NAMES[found])
    table.insert(faults, what .. "; " .. ADVICE[wanted])
  end
  return found == wanted
end

---@param faults string[]
---@param path string
---@param list any[]
local function check_strings(faults, path, list)
  for index, item in ipairs(list) do
    if type(item) ~= "string" then
      check_type(faults, "item " .. index .. " of " .. path, item, "string")
      return
    end
  end
end

---@param key string
---@param prefix string
---@param fields table<string, string>
---@return string
local function describe_unknown_key(key, prefix, fields)
  local advice = REQUEST_FIELDS[key] and "it belongs under request"
    or CONTEXT_FIELDS[key] and "it belongs at the top level"
    or require("policy.suggest").hint(key, fields)
  return "unknown key '" .. prefix .. json.repair(key:sub(1, 60)):gsub("%c", " ") .. "'; " .. advice
end

--- Returns the fields that are known, valid and not null.
---@param faults string[]
---@param prefix string
---@param object table<string, any>
---@param fields table<string, string>
---@return table
local function read_fields(faults, prefix, object, fields)
  local record = {}
  for key, value in pairs(object) do
    if #faults >= MAX_ERRORS then
      break
    elseif not fields[key] then
      table.insert(faults, describe_unknown_key(key, prefix, fields))
    elseif value ~= json.null and check_type(faults, prefix .. key, value, fields[key]) then
      record[key] = value
      if fields[key] == "array" then
        check_strings(faults, prefix .. key, value)
      end
    end
  end
  return record
end

---@param name string
---@return boolean
local function is_path_component(name)
  return #name <= LONGEST_TURN and name:find("^[^/\\%c]+$") ~= nil and name ~= "." and name ~= ".."
end

---@param context table
---@return execution.Context
local function with_defaults(context)
  context.request = context.request or {}
  context.request.roles = context.request.roles or json.array()
  context.request.permissions = context.request.permissions or json.array()
  context.app_call = context.app_call or {}
  context.disabled_tools = context.disabled_tools or json.array()
  return context
end

---@param faults string[]
---@param document any
---@return table
local function read_context(faults, document)
  if not check_type(faults, "the context", document, "object") then
    return {}
  end
  local context = read_fields(faults, "", document, CONTEXT_FIELDS)
  context.request = read_fields(faults, "request.", context.request or {}, REQUEST_FIELDS)
  context.client_policy = context.client_policy
    and read_fields(faults, "client_policy.", context.client_policy, CLIENT_POLICY_FIELDS)
  local namespaces = (context.client_policy or {}).namespaces or {}
  for name, namespace in pairs(namespaces) do
    local path = "client_policy.namespaces." .. json.repair(name:sub(1, 60)):gsub("%c", " ")
    namespaces[name] = check_type(faults, path, namespace, "object")
      and read_fields(faults, path .. ".", namespace, { allowed = "array" })
  end
  context.recording = context.recording
    and read_fields(faults, "recording.", context.recording, RECORDING_FIELDS)
  if type((context.recording or {}).max_events) == "table" then
    table.insert(faults, "recording.max_events is too large; write a number such as 1000")
  end
  if context.request.turn and not is_path_component(context.request.turn) then
    local advice = "use 1 to " .. LONGEST_TURN .. " bytes with no slash or control character, such as turn_7"
    table.insert(faults, "request.turn cannot be used as the name of a directory; " .. advice)
  end
  return context
end

---@return execution.Context
function M.empty()
  return with_defaults({})
end

--- The message has a line for each error: `file: what; suggestion`.
---@param bytes string
---@param file_name string
---@return execution.Context? context, string? message
function M.parse(bytes, file_name)
  local prefix = file_name .. ": "
  if #bytes > M.MAX_BYTES then
    return nil, prefix .. "the context is larger than 1 MiB; pass data as an input file"
  end
  local text, text_message = require("base.text").from_file_bytes(bytes)
  if not text then
    return nil, prefix .. text_message
  end
  local document, json_message = json.decode(text, { max_depth = MAX_DEPTH })
  if document == nil then
    return nil, prefix .. "invalid JSON: " .. json_message
  end
  local faults = {}
  local context = read_context(faults, document)
  if #faults > 0 then
    table.sort(faults)
    return nil, prefix .. table.concat(faults, "\n" .. prefix)
  end
  return with_defaults(context)
end

--- Raises a failure if the file is unusable.
---@param path string?
---@return execution.Context
function M.read(path)
  if not path then
    return M.empty()
  end
  local bytes = errors.check("bad_input", require("base.fs").read(path, M.MAX_BYTES))
  return errors.check("bad_input", M.parse(bytes, path))
end

---@param context execution.Context
---@return execution.CommSpec
function M.comm_spec(context)
  local request = context.request
  return { conversation = request.conversation, turn = request.turn, recording = context.recording or {} }
end

return M
