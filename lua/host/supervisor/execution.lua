--- The supervisor's side of one execution: its bridge, and the calls that come over it.
local bridge = require("native.bridge")
local crypto = require("native.crypto")
local failure = require("host.failure")
local invoke = require("host.supervisor.invoke")
local journal = require("host.supervisor.journal")
local json = require("host.json")
local pipeline = require("host.supervisor.pipeline")
local runner = require("host.supervisor.runner")
local uv = require("luv")

local M = {}

local MAX_MESSAGE_BYTES = 8 * 1024
local MAX_ERROR_BYTES = 1024 * 1024

---@param denial policy.Denial
---@param scrub (fun(text: string): string)?
---@return string
local function encode_error(denial, scrub)
  -- Scrubbed before it is cut, or half a secret could be left.
  local message = json.repair((scrub or tostring)(denial.message):sub(1, MAX_MESSAGE_BYTES))
  local text = assert(json.encode({ code = json.repair(denial.code:sub(1, 100)), message = message }))
  local options = { bytes = true, filter = scrub, max_bytes = MAX_ERROR_BYTES }
  local details = denial.details and json.encode(denial.details, options)
  return details and text:sub(1, -2) .. ',"details":' .. details .. "}" or text
end

---@class supervisor.Attachment
---@field execution_id string
---@field agent string
---@field uid integer
---@field token string
---@field context_json string

---@class supervisor.Execution
---@field app supervisor.App
---@field inventory supervisor.Inventory
---@field identity execution.Identity what policy sees
---@field shown_context execution.Context a copy for tools, so that none can change what policy sees
---@field disabled table<string, true>
---@field journal supervisor.Journal
---@field bridge native.Bridge
---@field private id_prefix string
---@field private call_count integer
---@field private running table<supervisor.Call, runner.Run>
local Execution = {}
Execution.__index = Execution

---@private
---@param slot integer
---@param call supervisor.Call
---@param ran boolean
---@param value_json string?
---@param denial policy.Denial?
function Execution:conclude(slot, call, ran, value_json, denial)
  self.journal:record({
    event = ran and "end" or "refusal",
    call_id = call.id,
    tool_id = call.tool_id,
    params = not ran and call.params or nil,
    code = denial and json.repair(denial.code:sub(1, 100)),
    duration_ms = math.floor((uv.hrtime() - call.began_ns) / 1000) / 1000,
  })
  if denial then
    self.journal:log(call.tool and call.tool_id or "bridge", denial.code .. ": " .. denial.message)
    -- A refusal holds only what the program sent. Scrubbing that would confirm a guess at a secret.
    self.bridge:answer(slot, '"ok":false,"error":' .. encode_error(denial, ran and self.app.scrub or nil))
  else
    self.bridge:answer(slot, '"ok":true,"value":' .. value_json)
  end
end

---@package
---@param slot integer
---@param text string?
function Execution:serve(slot, text)
  self.call_count = self.call_count + 1
  local call = { id = self.id_prefix .. self.call_count, began_ns = uv.hrtime() }
  local denial = pipeline.admit(self, call, text)
  if denial then
    return self:conclude(slot, call, false, nil, denial)
  end
  local ended = false
  local run = invoke.start(self, call, function(value_json, problem)
    ended, self.running[call] = true, nil
    self:conclude(slot, call, true, value_json, problem)
  end)
  self.running[call] = not ended and run or nil
end

function Execution:close()
  for _, run in pairs(self.running) do
    runner.finish(run, "abandoned")
  end
  self.bridge:close()
  self.journal:close()
end

---@param app supervisor.App
---@param attachment supervisor.Attachment
---@param fds native.Fd[] the bridge's listener, the record and the log
---@return supervisor.Execution
function M.open(app, attachment, fds)
  local context = json.decode(attachment.context_json)
  local execution = setmetatable({
    app = app,
    inventory = app.inventories[attachment.agent],
    identity = context.request,
    shown_context = json.decode(attachment.context_json),
    disabled = {},
    journal = journal.open(fds[2], fds[3], app.scrub),
    -- Random, so that ids stay unique when a new supervisor takes the execution over.
    id_prefix = crypto.random_hex(8) .. "-",
    call_count = 0,
    running = {},
  }, Execution)
  for _, tool_id in ipairs(context.disabled_tools) do
    execution.disabled[tool_id] = true
  end

  local function on_request(slot, text)
    execution:serve(slot, text)
  end
  local function on_stranger(uid)
    execution.journal:log("bridge", string.format("unauthorized: uid %d connected", uid))
  end
  local opened, message = bridge.open(fds[1], attachment.uid, attachment.token, on_request, on_stranger)
  fds[1]:close()
  execution.bridge = failure.check("supervisor_failed", opened, message)
  return execution
end

return M
