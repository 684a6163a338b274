--- The shapes in app.yaml that concern named services.
local fields = require("app.fields")
local json = require("base.json")
local quote = require("app.problems").quote
local shape = require("app.shape")

local M = {}

local operation = shape.scalar(function(text)
  local known, hint = require("relay.operations").of(text)
  return known and text, hint and "there is no operation " .. quote(text) .. "; " .. hint
end)

local namespace = shape.record({ allowed = shape.list(operation), timeout_s = fields.seconds }, {
  finish = function(record)
    record.allowed = record.allowed or json.array()
  end,
})

M.namespaces = shape.map(fields.name, namespace)

local service = shape.record({ ref = fields.ref }, {
  required = { "ref" },
  finish = function(record, lines, line, problems)
    record.line = line
    if record.ref and record.ref:find("%.py$") then
      problems:add(lines.ref, quote(record.ref) .. " is not a Lua module", "write the provider in Lua")
    end
  end,
})

M.services = shape.map(fields.name, service)

local url = shape.scalar(function(text)
  local address, message = require("relay.redis.address").parse(text)
  return address and text, message and "the URL of the data bus is not valid: " .. message
end)

local lease = fields.amount("write a number of seconds from 0.1 to 3600", function(value)
  return value >= 0.1 and value <= 3600
end)

M.data_bus = shape.record({ url = url, lease_s = lease }, { required = { "url" } })

---@param config table
---@param lines table<string, integer>
---@param problems app.Problems
function M.check_password(config, lines, problems)
  local name = (config.data_bus and config.data_bus.url or ""):match("{secret:([^}]*)}")
  if name and not (config.secrets or {})[name] then
    local what = "the password of the data bus names no secret"
    problems:add(lines.data_bus, what, "give the name of one under config.secrets")
  end
end

return M
