--- What one `airlock.app()` of a spec runs on: the app with fake secrets, a supervisor and an empty store.
local apps = require("app.loader")
local errors = require("base.errors")
local networks = require("workbench.specs.network")
local state = require("base.state")
local suggest = require("policy.suggest")
local supervisors = require("host.scope.supervisor")
local tables = require("base.tables")
local task = require("base.task")
local uuid = require("base.uuid")
local uv = require("luv")

local M = {}

---@class specs.Fixture
---@field app app.App
---@field directory string
---@field store native.Fd
---@field network specs.Network
---@field mails {to: string[], message: string}[]
---@field starts integer how many supervisors it has had
---@field database store.Database?
---@field private running scope.Supervisor?
local Fixture = {}
Fixture.__index = Fixture

---@type table<specs.Fixture, true>
local busy = {}

---@return scope.Supervisor
function Fixture:supervisor()
  if not self.running then
    self.running, self.starts, busy[self] = supervisors.new(self.app), self.starts + 1, true
  end
  return self.running
end

---@package
function Fixture:stop()
  self.running:stop()
  self.running, busy[self] = nil, nil
end

--- Ends every supervisor. A fixture that is used again starts another.
function M.stop_all()
  for fixture in pairs(busy) do
    fixture:stop()
  end
end

--- Runs `body` as a task and returns its value. Specs are plain sequences that busted calls, so this turns
--- the loop itself. A failure is raised as text, which busted can show.
---@param body function
---@param ... any
---@return any
function M.result_of(body, ...)
  local ended = task.future()
  task.start(function(...)
    ended:resolve(errors.catch(body, ...))
  end, ...)
  while not ended.values do
    uv.run("once")
  end
  local value, problem = ended:wait()
  if problem then
    error(problem.message, 0)
  end
  return value
end

--- A spec has no sandbox to isolate a tool in, and must not reach a real bus.
---@param descriptor app.Descriptor
local function keep_local(descriptor)
  descriptor.data_bus = nil
  for _, agent in pairs(descriptor.agents) do
    for _, entry in ipairs(agent.tools) do
      for name in pairs(entry.runtime or {}) do
        entry.runtime[name] = "none"
      end
    end
  end
end

---@param path string the app's
---@param scratch string a private directory
---@param options specs.Options
---@return specs.Fixture
function M.new(path, scratch, options)
  local app = apps.load(path, { secrets_are_optional = true })
  app.secrets = {}
  for name, value in pairs(options.secrets or {}) do
    if not app.descriptor.secrets[name] then
      error(("the app has no secret '%s'; %s"):format(name, suggest.hint(name, app.descriptor.secrets)), 0)
    end
    app.secrets[name] = value
  end
  apps.stand_in_for_secrets(app)
  tables.assign(app.descriptor.settings, options.settings)
  keep_local(app.descriptor)
  local directory = scratch .. "/" .. uuid.new()
  local fixture = { app = app, directory = directory, network = networks.new(), mails = {}, starts = 0 }
  fixture.store = state.open_folder(directory, "store")
  return setmetatable(fixture, Fixture)
end

return M
