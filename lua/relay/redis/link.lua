--- A connection to Redis for tasks, made when first needed and again after each loss. It never resends a
--- command. Requiring this loads hiredis.
local protocol = require("native.redis")
local task = require("base.task")
local uv = require("luv")

local M = {}

local TICK_MS = 1000
--- Counted in ticks and not by the clock, so that suspending this process does not look like a dead server.
local MAX_SILENT_TICKS = 5

--- What became of a command that has no value.
---@alias redis.FailureKind
---| "unsent" there is no connection
---| "denied" the server refuses the password or the database, so nothing was sent
---| "refused" the server answered with an error
---| "lost" the connection ended, and the command may have run

---@class redis.Subscription
---@field channel string
---@field on_message fun(text: string)
---@field on_loss fun() messages may have been missed

---@class redis.Connection
---@field socket (uv.uv_tcp_t|uv.uv_pipe_t)?
---@field opened task.Future
---@field reader native.RedisReader
---@field timer uv.uv_timer_t
---@field replies table<integer, task.Future>
---@field sent integer
---@field answered integer
---@field silent_ticks integer
---@field backlog_bytes integer

---@class redis.Link
---@field private address redis.Address
---@field private subscription redis.Subscription?
---@field private connection redis.Connection?
---@field private digests table<string, string|false> by a script's text
local Link = {}
Link.__index = Link

---@private
---@param connection redis.Connection
---@param why string
---@param failure_kind redis.FailureKind?
function Link:drop(connection, why, failure_kind)
  if self.connection ~= connection then
    return
  end
  self.connection = nil
  connection.timer:close()
  if connection.socket then
    connection.socket:close()
  end
  local message, was_open = "Redis at " .. self.address.shown .. ": " .. why, connection.opened.values
  connection.opened:resolve(nil, message, failure_kind or "unsent")
  for index = connection.answered + 1, connection.sent do
    connection.replies[index]:resolve(nil, message, "lost")
  end
  if was_open and self.subscription then
    self.subscription.on_loss()
  end
end

---@param connection redis.Connection
---@param ... string|number
---@return task.Future
local function send(connection, ...)
  local reply = task.future()
  local command = protocol.format(...)
  -- Queueing costs a system call more, so it is only for what does not fit. Reading notices any failure.
  local written = connection.socket:try_write(command) or 0
  if written < #command then
    connection.socket:write(command:sub(written + 1))
  end
  connection.sent = connection.sent + 1
  connection.replies[connection.sent] = reply
  return reply
end

---@private
---@param connection redis.Connection
---@param reply any
function Link:dispatch(connection, reply)
  local is_table, index = type(reply) == "table", connection.answered + 1
  if self.subscription and is_table and reply[1] == "message" then
    return self.subscription.on_message(tostring(reply[3]))
  end
  local waiting = connection.replies[index]
  if not waiting then
    return self:drop(connection, is_table and reply.error or "it sent a reply to no command")
  end
  connection.answered, connection.replies[index] = index, nil
  if is_table and reply.error then
    waiting:resolve(nil, reply.error, "refused")
  else
    waiting:resolve(reply)
  end
end

---@private
---@param connection redis.Connection
---@param problem string?
---@param bytes string?
function Link:receive(connection, problem, bytes)
  if not bytes then
    return self:drop(connection, problem or "it closed the connection")
  end
  connection.silent_ticks = 0
  local replies, message = connection.reader:feed(bytes)
  if not replies then
    return self:drop(connection, "it does not speak Redis's protocol: " .. message)
  end
  for _, reply in ipairs(replies) do
    if self.connection == connection then
      self:dispatch(connection, reply)
    end
  end
end

--- An idle connection is pinged, so that one whose peer has vanished is not kept.
---@private
---@param connection redis.Connection
function Link:tick(connection)
  local is_open = connection.opened.values ~= nil
  local backlog_bytes = is_open and connection.socket:get_write_queue_size() or 0
  connection.silent_ticks = backlog_bytes < connection.backlog_bytes and 0 or connection.silent_ticks + 1
  connection.backlog_bytes = backlog_bytes
  if connection.silent_ticks >= MAX_SILENT_TICKS then
    self:drop(connection, "it has not answered for " .. MAX_SILENT_TICKS .. " s")
  elseif is_open and connection.sent == connection.answered then
    send(connection, "PING")
  end
end

--- Tries each of the host's addresses.
---@private
---@param connection redis.Connection
---@return string? problem
function Link:dial(connection)
  local address, problem = self.address, nil
  local places = { { path = address.path } }
  if address.host then
    problem, places = task.await(uv.getaddrinfo, address.host, nil, { socktype = "stream" })
  end
  for _, place in ipairs(places or {}) do
    if self.connection ~= connection then
      break
    elseif connection.socket then
      connection.socket:close()
    end
    local socket, connected = place.path and uv.new_pipe() or uv.new_tcp(), task.future()
    ---@cast socket any
    connection.socket = socket
    local function on_connect(failure)
      connected:resolve(failure)
    end
    if place.path then
      problem = select(2, socket:connect(place.path, on_connect))
    else
      socket:nodelay(true)
      problem = select(2, socket:connect(place.addr, address.port, on_connect))
    end
    problem = problem or connected:wait()
    if not problem then
      return nil
    end
  end
  return "cannot connect (" .. tostring(problem) .. ")"
end

---@private
---@return string[][]
function Link:greeting()
  local address, commands = self.address, {}
  if address.password then
    commands[1] = { "AUTH", address.username or "default", address.password }
  end
  commands[#commands + 1] = { "PING" }
  commands[#commands + 1] = address.database and { "SELECT", address.database }
  commands[#commands + 1] = self.subscription and { "SUBSCRIBE", self.subscription.channel }
  return commands
end

--- A server that is loading, busy or full will get over it.
---@param message string
---@return boolean
local function is_passing(message)
  return (message:find("^LOADING") or message:find("^BUSY") or message:find("^ERR max number")) ~= nil
end

---@private
---@param connection redis.Connection
function Link:establish(connection)
  local problem = self:dial(connection)
  if problem or self.connection ~= connection then
    return self:drop(connection, problem or "")
  end
  connection.socket:read_start(function(failure, bytes)
    self:receive(connection, failure, bytes)
  end)
  for _, command in ipairs(self:greeting()) do
    local _, message = send(connection, unpack(command)):wait()
    if message then
      local hint = message:find("^NOAUTH") and " Put the password in data_bus.url." or ""
      return self:drop(connection, message .. hint, is_passing(message) and "unsent" or "denied")
    end
  end
  connection.opened:resolve(true)
end

--- Once this has returned true, a command that follows at once is written without waiting.
---@return true? open, string? message, redis.FailureKind? failure_kind
function Link:open()
  local connection = self.connection
  if not connection then
    connection = {
      opened = task.future(),
      reader = protocol.reader(),
      timer = uv.new_timer(),
      replies = {},
      sent = 0,
      answered = 0,
      silent_ticks = 0,
      backlog_bytes = 0,
    }
    self.connection = connection
    connection.timer:start(TICK_MS, TICK_MS, function()
      self:tick(connection)
    end)
    task.start(self.establish, self, connection)
  end
  return connection.opened:wait()
end

--- Redis's nil comes back as false.
---@param ... string|number
---@return any value, string? message, redis.FailureKind? failure_kind
function Link:call(...)
  local open, message, failure_kind = self:open()
  if not open then
    return nil, message, failure_kind
  end
  return send(self.connection, ...):wait()
end

--- Runs a script, by its digest once the server has told us that.
---@param script string
---@param ... string|number the count of keys, the keys and the arguments
---@return any value, string? message, redis.FailureKind? failure_kind
function Link:eval(script, ...)
  local digest = self.digests[script]
  if digest then
    local value, message, failure_kind = self:call("EVALSHA", digest, ...)
    if not (failure_kind == "refused" and tostring(message):find("^NOSCRIPT")) then
      return value, message, failure_kind
    end
  elseif digest == nil then
    self.digests[script] = false
    task.start(function()
      self.digests[script] = self:call("SCRIPT", "LOAD", script)
    end)
  end
  return self:call("EVAL", script, ...)
end

---@param address redis.Address
---@param subscription redis.Subscription? such a link takes no commands
---@return redis.Link
function M.new(address, subscription)
  return setmetatable({ address = address, subscription = subscription, digests = {} }, Link)
end

return M
