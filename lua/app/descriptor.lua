--- An app's descriptor, from the text of app.yaml to checked plain data. Reads no files.
local file_text = require("base.text")
local json = require("base.json")
local new_problems = require("app.problems").new
local schema = require("app.schema")
local tool_schema = require("app.tool_schema")
local yaml = require("app.yaml")
local yaml_reader = require("app.yaml_reader")

local M = {}

---@class app.Descriptor
---@field id string?
---@field runtime app.Runtime
---@field secrets table<string, app.Secret>
---@field settings table<string, any>
---@field storage string?
---@field hosting {directory: string?, s3: app.S3?}?
---@field consent_url string?
---@field tenant string?
---@field project string?
---@field data_bus {url: string, lease_s: number?}?
---@field services table<string, {ref: string, line: integer}>?
---@field agents table<string, app.Agent>
---@field lines table<string, integer>? see `app.lines`

M.MAX_BYTES = 1024 * 1024

--- Lifts `config` and `config.execution.runtime` to the top, and fills in what is always there.
---@param document table
---@return app.Descriptor
local function flatten(document)
  local app = document.config or {}
  app.id = document.id
  app.runtime, app.execution = app.execution and app.execution.runtime or { limits = {} }, nil
  app.secrets = app.secrets or {}
  app.settings = app.settings or {}
  if next(app.agents or {}) == nil then
    app.agents = { main = { runtime = { limits = {} }, tools = json.array() } }
  end
  for _, agent in pairs(app.hosting and app.agents or {}) do
    tool_schema.add_hosted(agent.tools)
  end
  return app
end

--- The message has a line for each error: `file:line: what; suggestion`.
---@param bytes string
---@param file_name string
---@param keeps_sound_part boolean? to return a descriptor beside the errors, to look for more
---@return app.Descriptor? descriptor, string? message, yaml.Node? tree
function M.parse(bytes, file_name, keeps_sound_part)
  if #bytes > M.MAX_BYTES then
    return nil, file_name .. ":1: the descriptor is larger than 1 MiB; move data to the app's storage"
  end
  local text, message = file_text.from_file_bytes(bytes)
  if not text then
    return nil, file_name .. ":1: " .. message
  end
  local problems = new_problems(file_name)
  local tree = yaml.parse(text, problems)
  local document = tree and yaml_reader.read(schema.root, tree, problems)
  if problems.count > 0 then
    return keeps_sound_part and document and flatten(document) or nil, problems:message(), tree
  end
  return flatten(assert(document)), nil, tree
end

return M
