--- An execution's link to its app's tools: opening the bridge, and reading what the tools left.
local calls = require("host.execution.calls")
local contexts = require("host.execution.context")
local crypto = require("native.crypto")
local errors = require("base.errors")
local inbox = require("store.inbox")
local json = require("base.json")
local reduction = require("host.execution.reduction")
local tables = require("base.tables")
local task = require("base.task")
local uv = require("luv")

local M = {}

---@class execution.Tools
---@field token string
---@field private execution execution.Execution
---@field private fds native.Fd[] the listener, the record of calls, the supervisor's log and the evidence
---@field private services execution.Services?
---@field private doorbell uv.uv_poll_t? until the program first connects
---@field private attaching task.Future?
---@field private problem errors.Error? why the program was stopped
local Tools = {}
Tools.__index = Tools

---@private
---@param uid integer
function Tools:attach(uid)
  local execution, fds = self.execution, self.fds
  local request, evidence = execution.request, execution.evidence
  fds[2] = evidence:open_file("tool_calls.jsonl")
  fds[3] = evidence:open_file("logs/supervisor.log")
  fds[4] = evidence:open_directory()
  local record_path = fds[4]:path() .. "/tool_calls.jsonl"
  errors.check("evidence_failed", inbox.link_calls(request.store.records, execution.id, record_path))
  execution.supervisor:attach({
    attachment = {
      execution_id = execution.id,
      agent = request.agent,
      uid = uid,
      token = self.token,
      references = tables.sorted_keys(request.references or {}),
      is_watched = execution.is_watched,
      audit_json = assert(json.encode(execution.audit_record, { repair = true })),
      PORTABLE_SPEC_JSON = assert(json.encode(request.context)),
      COMM_SPEC = assert(json.encode(contexts.comm_spec(request.context))),
    },
    fds = { fds[1], fds[2], fds[3], fds[4], request.store.records },
    log = function(text)
      evidence:log(text)
    end,
    on_event = request.server and request.server.on_event,
    on_lost = function(problem)
      self:give_up(problem)
    end,
    serve = function(kind, arguments)
      self.services = self.services or require("host.execution.services").new(execution)
      return self.services:serve(kind, arguments)
    end,
  })
end

--- Nobody would answer the program's calls, so it has to be stopped. `close` raises the problem.
---@private
---@param problem errors.Error
function Tools:give_up(problem)
  self.problem = problem
  self.execution.sandbox:stop("cancelled")
end

---@private
---@param uid integer
function Tools:attach_late(uid)
  self.attaching = task.future()
  local _, problem = errors.catch(self.attach, self, uid)
  if problem then
    self:give_up(problem)
  elseif self.execution.is_watched then
    self:watch()
  end
  self.attaching:resolve()
end

--- A server involves the supervisor only once something connects, so that a program that calls no tool pays
--- nothing for the app's.
---@param uid integer the only one that may connect
function Tools:open(uid)
  self.fds[1] = errors.check("sandbox_failed", self.execution.sandbox:bridge_listener())
  if not self.execution.request.server then
    return self:attach(uid)
  end
  local doorbell = errors.check("sandbox_failed", uv.new_poll(self.fds[1]:number()))
  self.doorbell = doorbell
  doorbell:start("r", function()
    doorbell:close()
    self.doorbell = nil
    task.start(self.attach_late, self, uid)
  end)
end

--- One that is still running is listed as `outcome_unknown`.
---@return execution.Calls
function Tools:calls_so_far()
  local execution = self.execution
  local folder = require("host.execution.evidence").folder_of(execution.id)
  return (calls.read_path(execution.request.store.directory:path() .. "/" .. folder .. "/tool_calls.jsonl"))
end

--- Has the supervisor report each call as it happens.
function Tools:watch()
  self.execution.supervisor:watch(self.execution.id)
end

--- Works however far `open` got.
function Tools:close()
  local execution = self.execution
  if self.doorbell then
    self.doorbell:close()
    return self.fds[1]:close()
  end
  if self.attaching then
    self.attaching:wait()
  end
  execution.supervisor:detach(execution.id)
  if self.services then
    self.services:close()
  end
  if self.fds[4] then
    local unread
    execution.calls, unread = calls.read(self.fds[2])
    execution.reduced = reduction.of(execution, self.fds[4])
    if unread then
      execution.evidence:log("the result may lack tool calls, since their record cannot be read: " .. unread)
    elseif execution.calls.count == 0 then
      inbox.unlink_calls(execution.request.store.records, execution.id)
    end
  end
  for _, file in ipairs(self.fds) do
    execution.evidence:account_for(file)
    file:close()
  end
  if self.problem then
    error(self.problem)
  end
end

---@param execution execution.Execution
---@return execution.Tools
function M.new(execution)
  return setmetatable({ execution = execution, token = crypto.random_hex(32), fds = {} }, Tools)
end

return M
