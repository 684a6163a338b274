--- What one `airlock.app()` of a spec runs on: the app with fake secrets, a supervisor and an empty store.
local apps = require("app.loader")
local location = require("store.location")
local networks = require("workbench.specs.network")
local suggest = require("policy.suggest")
local supervisors = require("host.execution.supervisor")
local uuid = require("base.uuid")

local M = {}

---@class specs.World
---@field app app.App
---@field directory string
---@field store native.Fd
---@field network specs.Network
---@field mails {to: string[], message: string}[]
---@field starts integer how many supervisors it has had
---@field database store.Database?
---@field private running execution.Supervisor?
local World = {}
World.__index = World

---@type table<specs.World, true>
local busy = {}

---@return execution.Supervisor
function World:supervisor()
  if not self.running then
    self.running, self.starts, busy[self] = supervisors.new(self.app), self.starts + 1, true
  end
  return self.running
end

---@package
function World:rest()
  self.running:stop()
  self.running, busy[self] = nil, nil
end

--- Ends every supervisor. A world that is used again starts another.
function M.rest_all()
  for world in pairs(busy) do
    world:rest()
  end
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
---@return specs.World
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
  for key, value in pairs(options.settings or {}) do
    app.descriptor.settings[key] = value
  end
  keep_local(app.descriptor)
  local directory = scratch .. "/" .. uuid.new()
  local world = { app = app, directory = directory, network = networks.new(), mails = {}, starts = 0 }
  world.store = location.open(directory, "store")
  return setmetatable(world, World)
end

return M
