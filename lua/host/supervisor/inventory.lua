--- Loads an agent's Lua tools.
local definition = require("host.supervisor.definition")
local environments = require("host.script.environment")
local failure = require("host.failure")
local json = require("host.json")
local runner = require("host.supervisor.runner")
local suggest = require("policy.suggest")
local task = require("host.task")

local M = {}

local DEFAULT_TIMEOUT_S = 30
local LOAD_TIMEOUT_S = 3

---@class supervisor.Tool
---@field id string
---@field params table<string, tools.Param>
---@field param_names string[] sorted
---@field grants string[]
---@field cost number
---@field timeout_s number
---@field config table<string, any>
---@field run fun(ctx: tools.Context, params: table): any, any

---@class supervisor.Inventory
---@field tools table<string, supervisor.Tool> all that the agent's modules define
---@field configured table<string, true> those that the descriptor allows

---@param ... any
local function print_to_log(...)
  local words = {}
  for index = 1, select("#", ...) do
    words[index] = tostring((select(index, ...)))
  end
  if runner.current and runner.current.log then
    runner.current.log(table.concat(words, "\t"))
  end
end

---@param sources table<string, string>
---@return script.Environment
function M.new_environment(sources)
  local environment = environments.new(sources)
  local globals = environment.globals
  globals.json = setmetatable({}, { __index = json })
  globals.os = { time = os.time, date = os.date, clock = os.clock }
  globals.print = print_to_log
  return environment
end

--- A module runs once, however many agents or aliases use it.
---@param app supervisor.App
---@param ref string
---@return table<string, tools.Definition>
local function load_module(app, ref)
  if app.modules[ref] then
    return app.modules[ref]
  end
  local module
  local ending, problem = task.await(runner.start, function()
    module = definition.check_module(app.environment:compile(ref)(), ref)
  end, LOAD_TIMEOUT_S)
  if ending == "failed" then
    problem = tostring(problem)
    failure.raise("bad_app", problem:find(ref, 1, true) and problem or ref .. ": " .. problem)
  elseif ending ~= "finished" then
    failure.raise(
      "bad_app",
      ref .. ": loading the file ran out of " .. (ending == "timed_out" and "time" or "memory")
    )
  end
  app.modules[ref] = module
  return module
end

---@param id string
---@param defined tools.Definition
---@param config table<string, any>
---@return supervisor.Tool
local function new_tool(id, defined, config)
  local names = {}
  for name in pairs(defined.params or {}) do
    names[#names + 1] = name
  end
  table.sort(names)
  return {
    id = id,
    params = defined.params or {},
    param_names = names,
    grants = defined.grants or {},
    cost = defined.cost or 0,
    timeout_s = defined.timeout_s or DEFAULT_TIMEOUT_S,
    config = config,
    run = defined.run,
  }
end

---@param inventory supervisor.Inventory
---@param app supervisor.App
---@param entry app.ToolEntry
local function add_entry(inventory, app, entry)
  local module, config = load_module(app, entry.ref), {}
  for _, layer in ipairs({ app.descriptor.settings, entry.config }) do
    for key, value in pairs(layer) do
      config[key] = value
    end
  end
  for name, defined in pairs(module) do
    local id = entry.alias .. "." .. name
    inventory.tools[id] = new_tool(id, defined, config)
    inventory.configured[id] = not entry.allowed or nil
  end
  for _, name in ipairs(entry.allowed or {}) do
    if not module[name] then
      local line, hint = entry.allowed_line or entry.line, suggest.hint(name, module)
      failure.raise(
        "bad_app",
        ("%s:%d: %s has no tool '%s'; %s"):format(app.file, line, entry.ref, name, hint)
      )
    end
    inventory.configured[entry.alias .. "." .. name] = true
  end
end

---@param app supervisor.App
---@param agent string
---@return supervisor.Inventory
function M.load(app, agent)
  local inventory = { tools = {}, configured = {} }
  for _, entry in ipairs(app.descriptor.agents[agent].tools) do
    add_entry(inventory, app, entry)
  end
  return inventory
end

return M
