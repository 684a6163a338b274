--- What a worker does with one entry of the stream: reserve, run while renewing, record, acknowledge.
local log = require("base.log")
local operations = require("relay.operations")
local responses = require("relay.responses")
local scripts = require("relay.scripts")
local task = require("base.task")
local uv = require("luv")
local wire = require("relay.wire")

local M = {}

--- An operation without side effects is tried again when its worker dies, unless it keeps killing them.
local MAX_READ_ATTEMPTS = 3
local RENEWALS_PER_LEASE = 3
local MAX_DEAD_LETTERS, MAX_DEAD_BODY_BYTES, KEEP_DEAD_MS = 1000, 16 * 1024, 7 * 24 * 3600 * 1000

local delivery_count = 0

---@class services.Delivery
---@field worker services.Worker
---@field entry string its id in the stream
---@field id string the message's
---@field body string
---@field record string the key of its replay record
---@field holder string this delivery's name in that record; empty if it holds no reservation

---@param words any
---@return table<string, string>
local function as_fields(words)
  local fields = {}
  for index = 1, words and #words or 0, 2 do
    fields[words[index]] = words[index + 1]
  end
  return fields
end

---@param delivery services.Delivery
---@param response string
---@param dead_reason string? why it goes to the dead letters
---@return boolean recorded
local function finish(delivery, response, dead_reason)
  local keys = delivery.worker.keys
  local words = { 3, delivery.record, keys.requests, keys.dead, delivery.id, delivery.entry, delivery.holder }
  words[#words + 1] = response
  if dead_reason then
    log.warn("dead_letter", { id = delivery.id:sub(1, 200), entry = delivery.entry, reason = dead_reason })
    local body = delivery.body:sub(1, MAX_DEAD_BODY_BYTES)
    for _, word in ipairs({ dead_reason, body, MAX_DEAD_LETTERS, KEEP_DEAD_MS }) do
      words[#words + 1] = word
    end
  end
  return delivery.worker:insist(scripts.FINISH, unpack(words)) == 1
end

--- Returns a function that stops the renewals.
---@param delivery services.Delivery
---@return fun()
local function keep_renewing(delivery)
  local worker, timer = delivery.worker, uv.new_timer()
  local interval_ms = math.ceil(worker.lease_ms / RENEWALS_PER_LEASE)
  timer:start(interval_ms, interval_ms, function()
    -- stylua: ignore
    task.start(
      worker.commands.eval, worker.commands, scripts.RENEW, 2, delivery.record, worker.keys.requests,
      delivery.entry, delivery.holder, worker.lease_ms, worker.id
    )
  end)
  return function()
    timer:close()
  end
end

---@param delivery services.Delivery
---@param call services.Call
local function run(delivery, call)
  local event =
    { id = delivery.id, operation = operations.label(call.request):sub(1, 300), user = call.actor.user }
  event.app, event.agent = call.caller.app, call.caller.agent
  local began_ns, stop_renewing = uv.hrtime(), keep_renewing(delivery)
  local response = delivery.worker.answer(delivery.id, call)
  stop_renewing()
  event.code, event.duration_ms =
    responses.code_of(response), math.floor((uv.hrtime() - began_ns) / 1e3) / 1e3
  event.recorded = finish(delivery, response)
  log.info("call", event)
end

---@param worker services.Worker
---@param entry string
---@param words any the entry's fields and values
function M.handle(worker, entry, words)
  local fields = as_fields(words)
  local call, denial = wire.read_message(fields, worker.scope, worker.namespace)
  delivery_count = delivery_count + 1
  local id, holder = fields.id or "", worker.id .. "-" .. delivery_count
  local delivery = { worker = worker, entry = entry, id = id, body = fields.body or "", holder = holder }
  delivery.record = worker.keys.call .. id
  local may_repeat = call and not operations.HAS_EFFECT[call.request.operation]
  -- stylua: ignore
  local verdict = worker:insist(
    scripts.RESERVE, 2, delivery.record, worker.keys.requests,
    id, entry, holder, worker.lease_ms, may_repeat and MAX_READ_ATTEMPTS or 1
  )
  if not verdict or verdict == "done" or verdict == "busy" then
    return
  elseif verdict == "no_record" then
    delivery.holder = ""
    finish(delivery, "", denial and denial.code or verdict)
  elseif not call then
    ---@cast denial policy.Denial
    -- An earlier holder may have run an intact copy of this message.
    local code = verdict == "lapsed" and "outcome_unknown" or denial.code
    finish(delivery, responses.failure(code, denial.message), denial.code)
  elseif verdict == "expired" then
    finish(delivery, responses.never_started(call.request), verdict)
  elseif verdict == "lapsed" then
    finish(delivery, responses.unfinished(call.request, "provider_unavailable", "lost its worker"), verdict)
  else
    run(delivery, call)
  end
end

return M
