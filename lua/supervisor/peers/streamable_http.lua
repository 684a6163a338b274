--- MCP's streamable HTTP transport: a POST for each message, answered by JSON or by a stream of events.
local client = require("base.http_client")
local errors = require("base.errors")
local lines = require("base.lines")
local rpc = require("supervisor.peers.rpc")
local secrets = require("supervisor.secrets")
local semaphore = require("base.semaphore")
local task = require("base.task")

local M = {}

local NOTIFICATION_TIMEOUT_MS, PARTING_TIMEOUT_MS = 10000, 1000

--- Those whose session the server may still hold.
---@type table<peers.StreamableHttp, true>
local in_session = {}

--- Returns a function that takes a stream's bytes, and calls `take` with the data of each event.
---@param take fun(data: string)
---@return fun(bytes: string)
function M.event_reader(take)
  local pieces, data = {}, {}
  local function end_line()
    local line = table.concat(pieces)
    line = line:byte(-1) == 13 and line:sub(1, -2) or line
    pieces = {}
    if line:sub(1, 5) == "data:" then
      data[#data + 1] = line:sub(line:byte(6) == 32 and 7 or 6)
    elseif line == "" then
      local text = table.concat(data, "\n")
      data = {}
      return text ~= "" and take(text)
    end
  end
  local function add(piece)
    pieces[#pieces + 1] = piece
  end
  return function(bytes)
    lines.split(bytes, add, end_line)
  end
end

---@class peers.StreamableHttp: rpc.Transport
---@field headers table<string, string>
---@field package connection rpc.Connection
---@field package url string
---@field package parted task.Future?
---@field package cancels table<integer, fun()>
---@field package notifying semaphore.Semaphore
local Transport = {}
Transport.__index = Transport

---@param response http_client.Response?
---@param message string?
---@return policy.Denial
local function denial_without_answer(response, message)
  if response and response.status >= 300 then
    return { code = "tool_error", message = "the MCP server answered " .. response.status }
  elseif message == client.TOO_LARGE then
    return rpc.TOO_LARGE
  end
  local cause = message or "it hung up"
  return { code = "outcome_unknown", message = "the MCP server gave no answer: " .. cause }
end

--- Many servers say 400 where 404 is due.
---@param status integer
---@param body string
---@return boolean
local function says_session_is_unknown(status, body)
  return status == 404 or status == 400 and body:lower():find("session", 1, true) ~= nil
end

---@private
---@param text string
---@param id integer?
function Transport:post(text, id)
  local connection, pieces, had_session = self.connection, {}, self.headers["Mcp-Session-Id"]
  local read_events = M.event_reader(function(data)
    connection:receive(data)
  end)
  local response, message = client.request({
    url = self.url,
    method = "POST",
    headers = client.header_lines(self.headers) or {},
    body = text,
    max_bytes = rpc.MAX_MESSAGE_BYTES,
    timeout_ms = not id and NOTIFICATION_TIMEOUT_MS or nil,
    on_body = function(bytes, partial)
      self.headers["Mcp-Session-Id"] = had_session or partial.headers["mcp-session-id"]
      in_session[self] = not self.parted and self.headers["Mcp-Session-Id"] and true or nil
      if (partial.headers["content-type"] or ""):find("^text/event%-stream") then
        return read_events(bytes)
      end
      pieces[#pieces + 1] = bytes
    end,
  }, id and function(cancel)
    self.cancels[id] = cancel
  end)
  self.cancels[id or 0] = nil
  if had_session and response and says_session_is_unknown(response.status, table.concat(pieces)) then
    connection.is_ending, in_session[self] = true, nil
    return connection:settle(id, nil, rpc.SESSION_EXPIRED)
  end
  if response and response.status < 300 and #pieces > 0 then
    connection:receive(table.concat(pieces))
  end
  connection:settle(id, nil, denial_without_answer(response, message))
end

--- Every message waits for the notifications before it. Requests hold up nothing.
---@param text string
---@param id integer?
function Transport:send(text, id)
  self.cancels[id or 0] = function() end
  task.start(function()
    self.notifying:take(function()
      return not id and self:post(text)
    end)
    if id and self.cancels[id] then
      self:post(text, id)
    end
  end)
end

---@param id integer
function Transport:forget(id)
  local cancel = self.cancels[id]
  self.cancels[id] = nil
  return cancel and cancel()
end

--- Tells the server, once, that it can forget the session.
---@package
---@return task.Future told
function Transport:part()
  if not self.parted then
    self.parted = task.future()
    task.start(function()
      client.request({
        url = self.url,
        method = "DELETE",
        headers = client.header_lines(self.headers) or {},
        timeout_ms = PARTING_TIMEOUT_MS,
      })
      in_session[self] = nil
      self.parted:resolve()
    end)
  end
  return self.parted
end

function Transport:close()
  while next(self.cancels) do
    self:forget(next(self.cancels) --[[@as integer]])
  end
  if in_session[self] then
    self:part()
  end
end

--- Ends every session, and waits about a second at most.
function M.leave_all()
  local partings = {}
  for transport in pairs(in_session) do
    partings[#partings + 1] = transport:part()
  end
  for _, told in ipairs(partings) do
    told:wait()
  end
end

---@param connection rpc.Connection
---@param app supervisor.App
---@param entry app.ToolEntry
function M.attach(connection, app, entry)
  local headers = { Accept = "application/json, text/event-stream", ["Content-Type"] = "application/json" }
  for name, value in pairs(entry.headers or {}) do
    headers[name] = secrets.fill(value, app.secrets)
  end
  local usable, problem = client.header_lines(headers)
  errors.check("bad_app", usable, problem and ("%s:%d: %s"):format(app.file, entry.line, problem))
  local transport = { connection = connection, url = entry.url, headers = headers, cancels = {} }
  transport.notifying = semaphore.new(1)
  connection.transport = setmetatable(transport, Transport)
end

return M
