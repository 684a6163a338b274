--- Lua tool modules, which run in the supervisor itself.
local bundle = require("native.bundle")
local definition = require("supervisor.definition")
local environments = require("app.confined.environment")
local errors = require("base.errors")
local json = require("base.json")
local scheduler = require("supervisor.scheduler")
local task = require("base.task")

local M = {}

local LOAD_TIMEOUT_S = 3

---@param ... any
local function print_to_log(...)
  local words = {}
  for index = 1, select("#", ...) do
    words[index] = tostring((select(index, ...)))
  end
  if scheduler.current and scheduler.current.ctx then
    scheduler.current.ctx.log(table.concat(words, "\t"))
  end
end

--- A shipped tool gets the same globals as the app's, which can wrap it as "shipped.NAME".
---@param sources table<string, string>
---@return confined.Environment
function M.new_environment(sources)
  local environment
  environment = environments.new(sources, function(name)
    local chunk = name:find("^shipped%.") and bundle.load((name:gsub("^shipped", "tools")))
    return chunk and setfenv(chunk, environment.globals)
  end)
  local globals = environment.globals
  globals.json = setmetatable({}, { __index = json })
  globals.os = { time = os.time, date = os.date, clock = os.clock }
  globals.print = print_to_log
  return environment
end

--- Raises the module's error.
---@param environment confined.Environment
---@param ref string
---@param check_module (fun(module: any, ref: string, origin: check.Origin): table)? for other modules
---@return table<string, tools.Definition>
function M.evaluate(environment, ref, check_module)
  local module = environment.sources[ref] and environment:compile(ref) or environment.globals.require
  local function line_of(name, value)
    return (require("app.confined.layers").outline(environment.sources[ref] or ""):line_of(name, value))
  end
  return (check_module or definition.check_module)(module(ref), ref, { line_of = line_of })
end

--- A module runs once, however many agents or aliases use it.
---@param app supervisor.App
---@param entry {ref: string?}
---@param check_module (fun(module: any, ref: string, origin: check.Origin): table)?
---@return table<string, supervisor.Defined>
function M.load(app, entry, check_module)
  local ref = entry.ref --[[@as string]]
  if app.modules[ref] then
    return app.modules[ref]
  end
  local module
  local ending, problem = task.await(scheduler.start, function()
    module = M.evaluate(app.environment, ref, check_module)
  end, LOAD_TIMEOUT_S)
  if ending == "failed" then
    problem = app.scrub(tostring(problem))
    errors.raise("bad_app", problem:find(ref, 1, true) and problem or ref .. ": " .. problem)
  elseif ending ~= "finished" then
    errors.raise(
      "bad_app",
      ref .. ": loading the file ran out of " .. (ending == "timed_out" and "time" or "memory")
    )
  end
  app.modules[ref] = module
  return module
end

return M
