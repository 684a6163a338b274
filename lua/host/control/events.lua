--- Streams tool calls, denials and reloads to whoever watches. A watcher that falls behind loses events, and
--- is told how many; it never holds up an execution.
local json = require("base.json")
local tables = require("base.tables")
local task = require("base.task")

local M = {}

local MAX_BACKLOG_BYTES = 1024 * 1024
local SHOWN = { tool_begin = true, tool_end = true, tool_denied = true }

---@class control.Events
---@field private audit scope.Audit
---@field private watchers table<fun(event: table?), true>
local Events = {}
Events.__index = Events

---@param audit scope.Audit
---@return control.Events
function M.new(audit)
  return setmetatable({ audit = audit, watchers = {} }, Events)
end

---@param event table? nil ends every stream
function Events:announce(event)
  for watcher in pairs(self.watchers) do
    watcher(event)
  end
end

---@return boolean
function Events:has_watchers()
  return next(self.watchers) ~= nil
end

---@param scope scope.Scope
---@param event scope.Event
---@return table
local function with_origin(scope, event)
  return tables.assign(
    { execution_id = scope.id, app = scope.app.id, agent = scope.agent, user = scope.record.user },
    event
  )
end

--- A line of JSON for each event, until the client leaves.
---@param request api.Request
function Events:serve(request)
  local backlog, bytes, dropped, is_over, wake = { '{"type":"watching"}\n' }, 0, 0, false, task.future()
  local function watcher(event)
    if not event then
      is_over = true
    elseif bytes > MAX_BACKLOG_BYTES then
      dropped = dropped + 1
    else
      local line = (json.encode(event, { repair = true, max_depth = 200 }) or "{}") .. "\n"
      backlog[#backlog + 1], bytes = line, bytes + #line
    end
    wake:resolve()
  end
  local stream = request:stream(200, { ["Content-Type"] = "application/x-ndjson" })
  self.watchers[watcher] = true
  local unwatch = self.audit:watch(function(scope, event)
    if SHOWN[event.type] then
      watcher(bytes > MAX_BACKLOG_BYTES and event or with_origin(scope, event))
    end
  end)
  task.start(function()
    request.ended:wait()
    unwatch()
    self.watchers[watcher] = nil
    watcher(nil)
  end)
  while not is_over do
    backlog[#backlog + 1] = dropped > 0 and ('{"type":"dropped","count":%d}\n'):format(dropped) or nil
    local text = table.concat(backlog)
    backlog, bytes, dropped, wake = {}, 0, 0, task.future()
    if text ~= "" and not stream:write(text) then
      return
    end
    wake:wait()
  end
end

return M
