--- Reads what a client asks to have executed. Anything wrong with it raises the API's 400.
local contexts = require("host.execution.context")
local contract = require("host.execution.contract")
local errors = require("base.errors")
local json = require("base.json")
local limits = require("policy.limits")
local order_inputs = require("host.server.order_inputs")
local suggest = require("policy.suggest")

local M = {}

local LONGEST_ID = 128

---@class server.Order
---@field id string?
---@field app string?
---@field agent string
---@field profile string?
---@field program string?
---@field argv string[]?
---@field inputs execution.Input[]
---@field references table<string, string>
---@field contract execution.Declared[]
---@field context execution.Context
---@field limits policy.Limits
---@field keeps_from_work (fun(name: string): boolean)?

local FIELDS = {
  code = "string",
  argv = "array",
  app = "string",
  agent = "string",
  profile = "string",
  inputs = "object",
  expect = "array",
  context = "object",
  timeout_s = "any",
  id = "string",
}
local TYPE_NAMES = { string = "a string", array = "a list", object = "an object", boolean = "true or false" }

--- The fields that are not null. An unknown one is refused, or a misspelt limit would be without effect.
---@param body any
---@param fields table<string, string> the type of each
---@return table<string, any>
function M.fields_of(body, fields)
  if body == nil or json.type(body) ~= "object" then
    errors.invalid("the body must be a JSON object")
  end
  local present = {}
  for key, value in pairs(body) do
    local wanted = fields[key]
    if not wanted then
      errors.invalid("unknown field '" .. key:sub(1, 60) .. "'; " .. suggest.hint(key, fields))
    elseif value ~= json.null and wanted ~= "any" and json.type(value) ~= wanted then
      errors.invalid(key .. " must be " .. TYPE_NAMES[wanted])
    elseif value ~= json.null then
      present[key] = value
    end
  end
  return present
end

--- An id is also part of a file's name.
---@param id string
---@return boolean
function M.is_id(id)
  return #id <= LONGEST_ID and id:find("^%w[%w_.:-]*$") ~= nil
end

---@param argv any[]
local function check_argv(argv)
  for index, word in ipairs(argv) do
    if type(word) ~= "string" or word:find("%z") then
      errors.invalid("item " .. index .. " of argv must be a string without NUL")
    end
  end
  if (argv[1] or "") == "" then
    errors.invalid('argv must begin with a command, as in ["ls", "-l"]')
  end
end

---@param value any
---@return limits.Value?
local function read_timeout(value)
  if value == nil then
    return nil
  elseif type(value) ~= "string" and not json.tonumber(value) then
    errors.invalid("timeout_s must be a number of seconds")
  end
  local seconds, problem =
    limits.parse("timeout_s", type(value) == "string" and value or json.tonumber(value))
  if seconds == nil then
    errors.invalid(problem --[[@as string]])
  end
  return seconds
end

---@param entries any[]
---@return execution.Declared[]
local function read_contract(entries)
  for index, entry in ipairs(entries) do
    if json.type(entry) == "object" then
      for key, value in pairs(entry) do
        entry[key] = value ~= json.null and value or nil
      end
    elseif type(entry) ~= "string" then
      errors.invalid("item " .. index .. " of expect must be a name, or an object with a filepath")
    end
  end
  return contract.parse(entries)
end

---@param document table?
---@return execution.Context
local function read_context(document)
  if not document then
    return contexts.empty()
  end
  local context, problem = contexts.parse(assert(json.encode(document)), "context")
  if not context then
    errors.invalid(problem --[[@as string]])
  end
  return context --[[@as execution.Context]]
end

---@param body any
---@return server.Order
function M.parse(body)
  local fields = M.fields_of(body, FIELDS)
  if (fields.code == nil) == (fields.argv == nil) then
    errors.invalid("give either code, which is a Python program, or argv, which is a command")
  elseif fields.id and not M.is_id(fields.id) then
    errors.invalid(
      "id must be at most 128 letters, digits and any of _ . : -, and begin with a letter or digit"
    )
  elseif fields.profile and not fields.profile:find("^[%w_-]+$") then
    errors.invalid("profile must be the name of a shipped profile, or of one in the app's profiles/")
  elseif fields.argv then
    check_argv(fields.argv)
  end
  local inputs, references = order_inputs.parse(fields.inputs or {})
  return {
    id = fields.id,
    app = fields.app,
    agent = fields.agent or "main",
    profile = fields.profile,
    program = fields.code,
    argv = fields.argv,
    inputs = inputs,
    references = references,
    contract = fields.expect and read_contract(fields.expect) or json.array(),
    context = read_context(fields.context),
    limits = { timeout_s = read_timeout(fields.timeout_s) },
  }
end

return M
