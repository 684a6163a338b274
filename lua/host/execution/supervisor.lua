--- The host's end of an app's supervisor: requests, and a watchdog that replaces one that is stuck.
local buffer = require("string.buffer")
local channel = require("native.channel")
local failure = require("host.failure")
local json = require("host.json")
local process = require("native.process")
local task = require("host.task")
local uv = require("luv")

local M = {}

local PING_INTERVAL_MS = 500
--- Counted in pings and not by the clock, so that suspending the host does not look like a stuck supervisor.
local MOST_MISSED_PINGS = 10
local MOST_RESTARTS = 100
--- A supervisor that nobody else needs is not worth holding up a result for.
local DETACH_PATIENCE_S = 0.5

---@class execution.Attached
---@field attachment supervisor.Attachment
---@field fds native.Fd[]
---@field log fun(text: string)
---@field serve fun(kind: string, arguments: table): any, string?, native.Fd[]?

---@class execution.Supervisor
---@field private payload supervisor.Payload
---@field private directories native.Fd[]
---@field private attached table<string, execution.Attached>
---@field private answers task.Future[]
---@field private restarts integer
---@field private missed_pings integer
---@field private pid integer?
---@field private channel native.Channel
---@field private watchdog uv.uv_timer_t
local Supervisor = {}
Supervisor.__index = Supervisor

---@private
---@param kind string
---@param body any
---@param fds native.Fd[]?
---@return task.Future
function Supervisor:send(kind, body, fds)
  local answer = task.future()
  if self.pid then
    table.insert(self.answers, answer)
    self.channel:send({ type = kind, body = buffer.encode(body), fds = fds })
  else
    answer:resolve({
      failure = { reason = "supervisor_failed", message = "the app's supervisor is not running" },
    })
  end
  return answer
end

---@param answer task.Future
---@return any
local function value_of(answer)
  local body = answer:wait()
  if body.failure then
    failure.raise(body.failure.reason, body.failure.message)
  end
  return body.value
end

--- Ends the process. Requests that it has not answered fail with `why`.
---@param why string?
function Supervisor:stop(why)
  local pid, unanswered = self.pid, self.answers
  if not pid then
    return
  end
  self.pid, self.answers = nil, {}
  self.watchdog:close()
  self.channel:close()
  uv.kill(-pid, "sigkill") -- its workers and MCP servers too
  process.wait(pid)
  for _, answer in ipairs(unanswered) do
    answer:resolve({
      failure = { reason = "supervisor_failed", message = "the app's supervisor " .. tostring(why) },
    })
  end
end

--- The bridges' listeners stay open here, so programs reconnect to the new process. Their calls in flight end
--- as `outcome_unknown`.
---@private
---@param why string
function Supervisor:restart(why)
  self:stop(why)
  self.restarts = self.restarts + 1
  if not next(self.attached) then
    return
  end
  local started = self.restarts <= MOST_RESTARTS and failure.catch(self.start, self)
  for _, attached in pairs(self.attached) do
    attached.log("the supervisor " .. why .. (started and ", and was restarted" or ", and was not restarted"))
    self:send("attach", attached.attachment, attached.fds)
  end
end

--- A supervisor that has been replaced meanwhile gets no reply.
---@private
---@param question table
function Supervisor:reply(question)
  local asker, attached = self.channel, self.attached[question.execution_id]
  local value, message, fds = nil, "the execution has ended", nil
  if attached then
    value, message, fds = attached.serve(question.kind, buffer.decode(question.body) --[[@as table]])
  end
  if self.pid and self.channel == asker then
    local body = buffer.encode({ value = value, message = message })
    asker:send({ type = "reply", id = question.id, body = body, fds = fds })
  end
  for _, file in ipairs(fds or {}) do
    file:close()
  end
end

---@private
---@param message table?
function Supervisor:receive(message)
  if not message then
    return self:restart("ended unexpectedly")
  end
  self.missed_pings = 0
  if message.type == "answer" then
    table.remove(self.answers, 1):resolve(buffer.decode(message.body))
  elseif message.type == "ask" then
    task.start(self.reply, self, message)
  end
end

---@private
function Supervisor:check_pulse()
  self.missed_pings = self.missed_pings + 1
  if self.missed_pings > MOST_MISSED_PINGS then
    self:restart("was stuck in the app's Lua for 5 s")
  else
    self.channel:send({ type = "ping" })
  end
end

---@package
---@return task.Future loaded
function Supervisor:start()
  local pid, socket = process.start("/proc/self/exe", "airlock-supervisor")
  failure.check("supervisor_failed", pid, socket)
  ---@cast socket native.Fd
  local opened, message = channel.open(socket, function(received)
    self:receive(received)
  end)
  socket:close()
  self.channel = failure.check("supervisor_failed", opened, message)
  self.pid, self.missed_pings, self.watchdog = pid, 0, uv.new_timer()
  self.watchdog:start(PING_INTERVAL_MS, PING_INTERVAL_MS, function()
    self:check_pulse()
  end)
  return self:send("load", self.payload, self.directories)
end

--- Starts the process if need be.
---@private
---@param kind string
---@param body any
---@return any
function Supervisor:request(kind, body)
  if not self.pid then
    value_of(self:start())
  end
  return value_of(self:send(kind, body))
end

--- Loads the agent's tools too.
---@param question script.PlanQuestion
---@return script.Decision
function Supervisor:plan(question)
  return self:request("plan", question)
end

---@param agent string
---@param context execution.Context
---@return string json see `host.supervisor.catalogue`
function Supervisor:describe(agent, context)
  return self:request("describe", { agent = agent, context_json = assert(json.encode(context)) })
end

--- As `ask` of `script.Policy`, for the app's own policy. Call it in a task.
---@param module string
---@param name string
---@param ... any
---@return any value, string? message
function Supervisor:ask(module, name, ...)
  local call = { n = select("#", ...) + 2, module, name, ... }
  local value, problem = failure.catch(self.request, self, "policy", call)
  return value, problem and problem.message
end

--- Has the supervisor serve an execution's bridge. The descriptors must stay open until `detach`.
---@param attached execution.Attached
function Supervisor:attach(attached)
  value_of(self:send("attach", attached.attachment, attached.fds))
  self.attached[attached.attachment.execution_id] = attached
end

--- Returns once no tool of the execution is running, and its record is complete.
---@param execution_id string
function Supervisor:detach(execution_id)
  self.attached[execution_id] = nil
  local cancel = task.after(DETACH_PATIENCE_S, function()
    if not next(self.attached) then
      self:stop("was stuck in the app's Lua")
    end
  end)
  self:send("detach", execution_id):wait()
  cancel()
end

---@param app app.App
---@return execution.Supervisor
function M.new(app)
  local payload = {
    id = app.id,
    file = app.file,
    search_path = os.getenv("PATH") or "/usr/local/bin:/usr/bin:/bin",
    descriptor_json = failure.check("bad_app", json.encode(app.descriptor)),
    sources = app.sources,
    secrets = app.secrets,
  }
  return setmetatable(
    { payload = payload, directories = app.directories, attached = {}, answers = {}, restarts = 0 },
    Supervisor
  )
end

return M
