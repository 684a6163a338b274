--- airlock-launcher: becomes the user who called sudo, and starts processes as that user; see `sudo`.
---
--- Standard input brings "caller", and then a "connect" with a socket for each process. That socket brings
--- "spawn" and gets "exited" or "failed". Closing it kills the process.
local channel = require("native.channel")
local fd = require("native.fd")
local process = require("native.process")
local uv = require("luv")

local M = {}

--- Nothing is started while this is set.
---@type string?
local refusal = "the launcher has not been told who called sudo"
---@type table<string, string?>
local user_variables = {}

---@param message table
local function become_caller(message)
  local uid, gid = assert(tonumber(message.uid)), assert(tonumber(message.gid))
  local _, _, name, home = process.find_user(uid)
  user_variables = { HOME = home, USER = name, LOGNAME = name }
  refusal = select(2, process.become_user(name or tostring(uid), uid, gid))
end

---@param given string[]?
---@return string[]
local function environment_of(given)
  local names = {}
  for _, variable in ipairs(given or {}) do
    names[variable:match("^[^=]*")] = true
  end
  for name, value in pairs(given and user_variables or {}) do
    if not names[name] then
      table.insert(given --[[@as string[] ]], name .. "=" .. value)
    end
  end
  return given or {}
end

---@param request table
---@param on_exit fun(status: integer, signal: integer)
---@return uv.uv_process_t? handle, string|integer problem
local function start(request, on_exit)
  if refusal then
    return nil, refusal
  end
  local argv, fds = request["argv[]"], request.fds
  local options = {
    args = { unpack(argv, 2) },
    env = environment_of(request["env[]"]),
    stdio = { fds[1]:number(), fds[2]:number(), fds[3]:number() },
    cwd = fds[4] and fds[4]:path(),
    detached = request.is_installed ~= nil,
  }
  local file = request.is_installed and process.INSTALLATION .. "/" .. argv[1] or argv[1]
  local handle, problem = uv.spawn(file, options --[[@as any]], on_exit)
  return handle, problem .. " (as uid " .. uv.getuid() .. ", who called sudo)"
end

---@param socket native.Fd
local function serve(socket)
  local client, handle, may_kill, problem
  local function finish(message)
    if client then
      client:send(message)
      client:close()
    end
  end
  client = channel.open(socket, function(request)
    if not request then
      assert(client):close()
      client = nil
      if handle and may_kill then
        handle:kill("sigkill")
      end
      return
    end
    may_kill = not request.is_installed
    handle, problem = start(request, function(status, signal)
      handle:close()
      handle = nil
      finish({ type = "exited", status = status, signal = signal })
    end)
    for _, file in ipairs(request.fds) do
      file:close()
    end
    if not handle then
      finish({ type = "failed", text = problem })
    end
  end)
  socket:close()
end

---@return integer
function M.main()
  local host
  host = assert(channel.open(fd.adopt(0), function(message)
    if not message then
      host:close()
    elseif message.type == "caller" then
      become_caller(message)
    else
      serve(message.fds[1])
    end
  end))
  uv.run()
  return 0
end

return M
