--- The shape of app.yaml.
local fields = require("app.fields")
local json = require("base.json")
local limits = require("policy.limits")
local mode_schema = require("app.mode_schema")
local quote = require("app.problems").quote
local service_schema = require("app.service_schema")
local shape = require("app.shape")
local tool_schema = require("app.tool_schema")

local M = {}

---@class app.Runtime
---@field mode string?
---@field container_strategy string?
---@field profile string?
---@field profile_line integer?
---@field host_paths table<string, string>? a prefix as Airlock sees it, and as the Docker host does
---@field docker app.Docker?
---@field external app.External?
---@field limits table<string, limits.Value> only those that were given

---@class app.Secret
---@field env string?
---@field file string?
---@field line integer

---@class app.Budget
---@field max_calls integer?
---@field max_cost number?
---@field per_user_daily app.Budget?
---@field day string? at a far end, the day that its slice is of

---@class app.Agent
---@field runtime app.Runtime
---@field budget app.Budget?
---@field tools app.ToolEntry[]

---@class app.S3
---@field endpoint string
---@field bucket string
---@field region string?
---@field prefix string?
---@field access_key string the name of a secret
---@field secret_key string the name of a secret

local call_count = fields.amount("write a whole number, 0 or more", function(value)
  return value % 1 == 0
end)
local cost = fields.cost

local absolute_path = shape.text(function(text)
  return text:find("^/")
end, "write an absolute path")

local url = shape.text(function(text)
  return text:find("^%a[%w+.-]*://%S+$")
end, "write a URL that starts with its scheme, such as https://")

local limit = shape.scalar(function(text, key)
  return limits.parse(key, text)
end)

local s3 = shape.record({
  endpoint = fields.http_url,
  bucket = fields.name,
  region = fields.name,
  prefix = fields.ref,
  access_key = fields.name,
  secret_key = fields.name,
}, { required = { "endpoint", "bucket", "access_key", "secret_key" } })

local runtime_fields = {
  mode = fields.mode,
  container_strategy = shape.one_of("container strategy", { "split", "combined" }),
  profile = fields.text,
  host_paths = shape.map(absolute_path, absolute_path),
  docker = mode_schema.docker,
  external = mode_schema.external(s3, absolute_path),
}
for _, key in ipairs(limits.keys) do
  runtime_fields[key] = limit
end

local runtime = shape.record(runtime_fields, {
  finish = function(record, lines)
    record.limits, record.profile_line = {}, lines.profile
    for _, key in ipairs(limits.keys) do
      record.limits[key], record[key] = record[key], nil
    end
  end,
})

local secret = shape.record({ env = fields.variable, file = fields.text }, {
  finish = function(record, lines, line, problems)
    record.line = line
    if (lines.env == nil) == (lines.file == nil) then
      problems:add(line, "a secret needs exactly one source", "write {env: NAME} or {file: PATH}")
    end
  end,
})

local budget = shape.record({
  max_calls = call_count,
  max_cost = cost,
  per_user_daily = shape.record({ max_calls = call_count, max_cost = cost }),
})

local agent = shape.record({ runtime = runtime, budget = budget, tools = tool_schema.tools }, {
  finish = function(record, _, _, problems)
    record.runtime = record.runtime or { limits = {} }
    record.tools = record.tools or json.array()
    tool_schema.check_unique_aliases(record.tools, problems)
  end,
})

local hosting = shape.record({ directory = fields.text, s3 = s3 }, {
  finish = function(_, lines, line, problems)
    if (lines.directory == nil) == (lines.s3 == nil) then
      problems:add(line, "'hosting' needs exactly one place", "write {directory: PATH} or {s3: {...}}")
    end
  end,
})

--- Never repeats the name, which may be a secret's value put in the wrong place.
---@param record table
---@param lines table<string, integer>
---@param _ integer
---@param problems app.Problems
local function check_secret_names(record, lines, _, problems)
  service_schema.check_password(record, lines, problems)
  mode_schema.check_secret_names(record, problems)
  local settings = record.hosting and record.hosting.s3 or {}
  for _, key in ipairs({ "access_key", "secret_key" }) do
    if settings[key] and not (record.secrets or {})[settings[key]] then
      problems:add(
        lines.hosting,
        quote(key) .. " names no secret",
        "give the name of one under config.secrets"
      )
    end
  end
end

local config = shape.record({
  execution = shape.record({ runtime = runtime }),
  secrets = shape.map(fields.name, secret),
  settings = shape.free_map,
  storage = fields.text,
  hosting = hosting,
  consent_url = url,
  tenant = fields.name,
  project = fields.name,
  data_bus = service_schema.data_bus,
  services = service_schema.services,
  agents = shape.map(fields.name, agent),
}, { finish = check_secret_names, also = "values for your own tools go under config.settings" })

M.root = shape.record({ id = fields.name, config = config })

return M
