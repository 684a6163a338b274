--- The shape of app.yaml.
local fields = require("host.app.fields")
local json = require("host.json")
local limits = require("policy.limits")
local quote = require("host.app.problems").quote
local shape = require("host.app.shape")
local tool_schema = require("host.app.tool_schema")

local M = {}

---@class app.Runtime
---@field mode string?
---@field container_strategy string?
---@field profile string?
---@field profile_line integer?
---@field host_paths table<string, string>? a prefix as Airlock sees it, and as the Docker host does
---@field limits table<string, limits.Value> only those that were given

---@class app.Secret
---@field env string?
---@field file string?
---@field line integer

---@class app.Budget
---@field max_calls integer?
---@field max_cost number?
---@field per_user_daily app.Budget?

---@class app.Agent
---@field runtime app.Runtime
---@field budget app.Budget?
---@field tools app.ToolEntry[]

---@param suggestion string
---@param is_valid fun(amount: number): boolean
---@return shape.Shape
local function amount(suggestion, is_valid)
  return shape.scalar(function(text, name)
    local value = tonumber(text:match("^%s*([%d.]+)%s*$"))
    if value and value < 2 ^ 53 and is_valid(value) then
      return value
    end
    return nil, string.format("%s is not valid for %s; %s", quote(text), quote(name), suggestion)
  end)
end

local call_count = amount("write a whole number, 0 or more", function(value)
  return value % 1 == 0
end)
local cost = amount("write a number such as 5 or 0.25", function(value)
  return value >= 0
end)
local seconds = amount("write a number of seconds above zero", function(value)
  return value > 0
end)

local absolute_path = shape.text(function(text)
  return text:find("^/")
end, "write an absolute path")

local url = shape.text(function(text)
  return text:find("^%a[%w+.-]*://%S+$")
end, "write a URL that starts with its scheme, such as https:// or redis://")

local variable = shape.text(function(text)
  return text:find("^[%a_][%w_]*$")
end, "write the name of an environment variable, without '$'")

local limit = shape.scalar(function(text, key)
  return limits.parse(key, text)
end)

local runtime_fields = {
  mode = fields.mode,
  container_strategy = shape.one_of("container strategy", { "split", "combined" }),
  profile = fields.text,
  host_paths = shape.map(absolute_path, absolute_path),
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

local secret = shape.record({ env = variable, file = fields.text }, {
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

local config = shape.record({
  execution = shape.record({ runtime = runtime }),
  secrets = shape.map(fields.name, secret),
  settings = shape.free_map,
  storage = fields.text,
  consent_url = url,
  tenant = fields.name,
  project = fields.name,
  data_bus = shape.record({ url = url, lease_s = seconds }, { required = { "url" } }),
  services = shape.map(fields.name, shape.record({ ref = fields.ref }, { required = { "ref" } })),
  agents = shape.map(fields.name, agent),
}, { also = "values for your own tools go under config.settings" })

M.root = shape.record({ id = fields.name, config = config })

return M
