--- A transport to a subprocess: one message on each line of its standard input and output.
local lines = require("host.lines")
local rpc = require("host.supervisor.peers.rpc")
local secrets = require("host.supervisor.secrets")
local task = require("host.task")
local uv = require("luv")

local M = {}

local EDGE_BYTES = 100
local KEPT_ERROR_BYTES = 2048
--- Something that the process started may keep its pipes open after it has gone.
local LAST_WORDS_S = 0.1

--- Returns a reader for `read_start`. A line that is too long is not kept, and fails only its own call.
---@param connection rpc.Connection
---@return fun(data: string)
function M.line_reader(connection)
  local pieces, size = {}, 0
  local function add(piece)
    size = size + #piece
    pieces[#pieces + 1] = piece
    if size > rpc.MAX_MESSAGE_BYTES then
      local text = table.concat(pieces)
      pieces = { text:sub(1, EDGE_BYTES), text:sub(-EDGE_BYTES) }
    end
  end
  local function end_line()
    if size > rpc.MAX_MESSAGE_BYTES then
      connection:fail_unread(pieces[1], pieces[2], rpc.TOO_LARGE)
    else
      connection:receive(table.concat(pieces))
    end
    pieces, size = {}, 0
  end
  return function(data)
    lines.split(data, add, end_line)
  end
end

---@param app supervisor.App
---@param entry app.ToolEntry
---@return string[]
local function environment_of(app, entry)
  local variables, list = { PATH = app.search_path, LANG = "C.UTF-8" }, {}
  for name, value in pairs(entry.env or {}) do
    variables[name] = secrets.fill(value, app.secrets)
  end
  for name, value in pairs(variables) do
    list[#list + 1] = name .. "=" .. value
  end
  return list
end

---@class peers.Process: rpc.Transport
---@field package handle uv.uv_process_t?
---@field package pipes uv.uv_pipe_t[]
local Process = {}
Process.__index = Process

---@param text string
function Process:send(text)
  self.pipes[1]:write({ text, "\n" })
end

function Process:close()
  if self.handle then
    self.handle:kill("sigkill")
  end
  for _, pipe in ipairs(self.pipes) do
    pipe:close()
  end
end

--- Starts the process in the app's directory, with only the entry's environment. If it ends or cannot start,
--- the connection is closed with the reason.
---@param connection rpc.Connection
---@param command string[]
---@param app supervisor.App
---@param entry app.ToolEntry
function M.attach(connection, command, app, entry)
  local environment, errors = environment_of(app, entry), ""
  local process = setmetatable({ pipes = { uv.new_pipe(), uv.new_pipe(), uv.new_pipe() } }, Process)
  connection.transport = process
  local function on_exit(status, signal)
    process.handle:close()
    process.handle = nil
    task.after(LAST_WORDS_S, function()
      local how = signal ~= 0 and "was killed by signal " .. signal or "exited with status " .. status
      local last_words = app.scrub(errors):sub(-KEPT_ERROR_BYTES):match("^%s*(.*%S)")
      local message = ("the process of '%s' %s"):format(entry.alias, how)
      connection:close({
        code = "outcome_unknown",
        message = message .. (last_words and ": " .. last_words or ""),
      })
    end)
    connection.is_ending = true
  end
  local options =
    { args = { unpack(command, 2) }, env = environment, cwd = app.directory:path(), stdio = process.pipes }
  local handle, problem = uv.spawn(command[1], options --[[@as any]], on_exit)
  if not handle then
    return connection:close({
      code = "tool_error",
      message = ("cannot start '%s': %s"):format(command[1], problem),
    })
  end
  process.handle = handle
  local read = M.line_reader(connection)
  process.pipes[2]:read_start(function(_, data)
    read(data or "")
  end)
  process.pipes[3]:read_start(function(_, data)
    -- Far more is kept than is shown, so that the cut cannot leave part of a secret in what is.
    errors = (errors .. (data or "")):sub(-KEPT_ERROR_BYTES - secrets.MAX_BYTES)
  end)
end

return M
