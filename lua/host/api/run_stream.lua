--- A foreground run as an event stream. The session frames its own output; the other events are made here.
local clock = require("host.clock")
local json = require("host.json")
local task = require("host.task")
local uuid = require("host.uuid")

local M = {}

local PING_S = 3
local FRAME_END = "\n\n"
local HEADERS = {
  ["Content-Type"] = "text/event-stream",
  ["Cache-Control"] = "no-cache",
  ["X-Accel-Buffering"] = "no",
}

---@param stream api.Stream
---@param event table
---@return boolean client_is_there
local function send(stream, event)
  event.timestamp = clock.now_ms()
  return stream:write(assert(json.encode(event, { repair = true })) .. FRAME_END)
end

---@param stream api.Stream
---@return fun() stop
local function ping_when_silent(stream)
  local cancel, is_stopped
  local function check()
    if stream.idle_s() >= PING_S and not send(stream, { type = "ping", text = "pong" }) or is_stopped then
      return
    end
    cancel = task.after(math.max(PING_S - stream.idle_s(), 0.1), function()
      task.start(check)
    end)
  end
  check()
  return function()
    is_stopped = true
    if cancel then
      cancel()
    end
  end
end

---@param run_id string
---@param outcome session.Outcome
---@return table
local function last_event(run_id, outcome)
  local started_ms = outcome.started_ms or outcome.finished_ms
  local event = {
    type = "execution_complete",
    run_id = run_id,
    exit_code = outcome.exit_code,
    execution_time = math.max(outcome.finished_ms - started_ms, 0),
    started_at = clock.rfc3339(started_ms),
    finished_at = clock.rfc3339(outcome.finished_ms),
  }
  if outcome.failure or outcome.exit_code ~= 0 then
    event.type = "error"
    event.text = outcome.failure or ("command exited with code %d"):format(outcome.exit_code)
    event.error = {
      ename = outcome.failure and "RuntimeError" or "ExitError",
      evalue = outcome.failure or ("%d"):format(outcome.exit_code),
      traceback = json.array(),
    }
  end
  return event
end

--- Waits until the stream is complete.
---@param request api.Request
---@param shell session.Shell
---@param run session.RunRequest
---@param timeout_s number
function M.serve(request, shell, run, timeout_s)
  local stream, run_id = request:stream(200, HEADERS), uuid.new()
  send(stream, { type = "init", text = run_id })
  local stop_pings = ping_when_silent(stream)
  local copied ---@type task.Future?
  local outcome = shell:run(run, {
    timeout_s = timeout_s,
    cancelled = request.gone,
    on_start = function(events)
      copied = task.future()
      local ok, result, problem = pcall(stream.pump, stream, events, { delimiter = FRAME_END })
      events:close()
      copied:resolve(problem or not ok and tostring(result))
    end,
  })
  local problem = copied and copied:wait()
  if problem and not outcome.failure then
    outcome.failure = "some of the run's output was lost: " .. problem
  end
  stop_pings()
  send(stream, last_event(run_id, outcome))
  stream:finish()
end

return M
