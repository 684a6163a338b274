--- The supervisor process: one app's policy, tools and secrets. Standard input is its channel to the host,
--- whose end is `host.execution.supervisor`. Requests are answered in order.
local buffer = require("string.buffer")
local channel = require("native.channel")
local executions = require("host.supervisor.execution")
local failure = require("host.failure")
local fd = require("native.fd")
local inventory = require("host.supervisor.inventory")
local json = require("host.json")
local policies = require("host.script.policy")
local secrets = require("host.supervisor.secrets")
local task = require("host.task")
local uv = require("luv")

local M = {}

---@class supervisor.Payload
---@field file string
---@field descriptor_json string
---@field sources table<string, string>
---@field secrets table<string, string>

---@class supervisor.App
---@field file string
---@field descriptor app.Descriptor
---@field secrets table<string, string>
---@field scrub fun(text: string): string
---@field policy script.Policy
---@field environment script.Environment
---@field modules table<string, table<string, tools.Definition>>
---@field inventories table<string, supervisor.Inventory> by agent

---@type supervisor.App
local app
---@type table<string, supervisor.Execution>
local attached = {}

local handlers = {}

---@param payload supervisor.Payload
function handlers.load(payload)
  app = {
    file = payload.file,
    descriptor = json.decode(payload.descriptor_json),
    secrets = payload.secrets,
    scrub = secrets.scrubber(payload.secrets),
    policy = failure.check("bad_app", policies.load(payload.sources)),
    environment = inventory.new_environment(payload.sources),
    modules = {},
    inventories = {},
  }
end

---@param agent string
local function load_agent(agent)
  app.inventories[agent] = app.inventories[agent] or inventory.load(app, agent)
end

---@param question script.PlanQuestion
---@return script.Decision
function handlers.plan(question)
  if question.request.agent then
    load_agent(question.request.agent)
  end
  return failure.check("bad_profile", app.policy:plan(question))
end

---@param attachment supervisor.Attachment
---@param fds native.Fd[]
function handlers.attach(attachment, fds)
  load_agent(attachment.agent)
  attached[attachment.execution_id] = executions.open(app, attachment, fds)
end

---@param execution_id string
function handlers.detach(execution_id)
  if attached[execution_id] then
    attached[execution_id]:close()
  end
  attached[execution_id] = nil
end

---@return integer
function M.main()
  local host
  local previous = task.future()
  previous:resolve()

  ---@param message table
  local function answer(message)
    local turn, mine = previous, task.future()
    previous = mine
    turn:wait()
    local value, problem = failure.catch(handlers[message.type], buffer.decode(message.body), message.fds)
    host:send({ type = "answer", body = buffer.encode({ value = value, failure = problem }) })
    mine:resolve()
  end

  host = assert(channel.open(fd.adopt(0), function(message)
    if not message then
      uv.stop()
    elseif message.type == "ping" then
      host:send({ type = "pong" })
    else
      task.start(answer, message)
    end
  end))
  uv.run()
  return 0
end

return M
