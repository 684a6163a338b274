--- Runs inside the confined state, where an app's policy and profiles live. `script.policy` is its other
--- half.
local buffer = require("string.buffer")
local bundle = require("native.bundle")
local environments = require("host.script.environment")
local planner = require("host.script.planner")

local OVERRIDABLE =
  { "allowlist", "budget", "commit", "env", "grants", "profile", "reducer", "seccomp", "services" }

---@type script.Environment
local environment

---@param name string
---@return function?
local function load_shipped(name)
  local chunk = bundle.load(name)
  return chunk and setfenv(chunk, environment.globals)
end

--- An override reaches the module that it replaces as "shipped.policy.NAME".
---@param name string
---@return function?
local function find_shipped_policy(name)
  local module = name:gsub("^shipped%.", "")
  return module:find("^policy%.") and load_shipped(module) or nil
end

---@param module string
---@return table
local function policy(module)
  return environment.globals.require("policy." .. module)
end

local operations = {}

---@param sources table<string, string>
---@return true
function operations.load(sources)
  environment = environments.new(sources, find_shipped_policy)
  return true
end

--- A misspelt override would leave the shipped policy in force without a word, so each is checked and loaded.
---@param module string
---@return true
function operations.load_override(module)
  local check, place = policy("check"), "policy/" .. module .. ".lua:1: "
  check.one_of(OVERRIDABLE)(module, place .. "the name of a policy module (shared code goes in lib/)")
  check.of_type("table")(policy(module), place .. "what the file returns")
  return true
end

---@param question script.PlanQuestion
---@return script.Decision|{refusal: policy.Denial}
function operations.plan(question)
  return planner.plan(environment, question)
end

---@param question script.PlanQuestion
---@return script.Inspection
function operations.inspect(question)
  return planner.inspect(environment, question)
end

---@param module string
---@param ... any
---@return {ok: any, denial: any}
function operations.check(module, ...)
  local ok, denial = policy(module).check(...)
  return { ok = ok, denial = denial }
end

---@param module string
---@param name string
---@param ... any
---@return any
function operations.call(module, name, ...)
  local called = policy(module)[name] or error("it has no function '" .. name .. "'", 0)
  return (called(...))
end

---@param request string
---@return string
return function(request)
  local call = buffer.decode(request) --[[@as table]]
  return buffer.encode(operations[call[1]](unpack(call, 2, call.n)))
end
