--- What the supervisor asks of the host: whatever needs a sandbox. `host.scope.bridge` answers.
local buffer = require("string.buffer")
local task = require("base.task")

local M = {}

---@type native.Channel
M.channel = nil

---@type table<string, task.Future>
local replies, count = {}, 0

---@param execution_id string
---@param kind string
---@param arguments table
---@return any value, string? message, native.Fd[]? fds
function M.ask(execution_id, kind, arguments)
  count = count + 1
  local id, reply = tostring(count), task.future()
  replies[id] = reply
  local body = buffer.encode(arguments)
  M.channel:send({ type = "ask", id = id, execution_id = execution_id, kind = kind, body = body })
  return reply:wait()
end

--- Events beyond this much between two pings are left out, so that none pile up before a slow host.
local MAX_EVENT_BYTES = 8 * 1024 * 1024
local event_bytes = 0

---@param execution_id string
---@param kind string? absent from a line of the record, which names its own
---@param body string a JSON object
function M.tell(execution_id, kind, body)
  event_bytes = event_bytes + #body
  if event_bytes <= MAX_EVENT_BYTES then
    M.channel:send({ type = "event", execution_id = execution_id, kind = kind, body = body })
  end
end

function M.answer_ping()
  event_bytes = 0
  M.channel:send({ type = "pong" })
end

---@param message table
function M.take_reply(message)
  local reply, body = replies[message.id], buffer.decode(message.body) --[[@as table]]
  replies[message.id] = nil
  reply:resolve(body.value, body.message, message.fds)
end

return M
