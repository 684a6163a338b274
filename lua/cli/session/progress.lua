--- One line on the terminal that says how a long diff or commit is going.
local errors = require("base.errors")
local task = require("base.task")
local terminal = require("base.terminal")
local uv = require("luv")

local M = {}

local QUIET_SECONDS = 0.5
local REFRESH_SECONDS = 0.25
local CLEAR_LINE = "\r\27[K"

---@class cli.Progress
---@field bytes integer? how much has arrived, for the caller to keep up
---@field stopped boolean?
---@field package shown boolean?
local Progress = {}
Progress.__index = Progress

--- Wipes the line. It can be called again.
function Progress:stop()
  if self.shown then
    io.stderr:write(CLEAR_LINE)
  end
  self.stopped, self.shown = true, false
end

--- Nil if the server does not say, as for a session that has ended.
---@param server cli.Client
---@param path string
---@return string?
local function ask_phase(server, path)
  local progress = server:request("GET", path):json().progress
  local total = (tonumber(progress.total) or 0) > 0 and (" %d/%d"):format(progress.done, progress.total) or ""
  return terminal.harmless(progress.phase) .. total
end

---@param progress cli.Progress
---@param server cli.Client
---@param path string
---@param activity string
local function keep_showing(progress, server, path, activity)
  local started = uv.hrtime()
  task.sleep(QUIET_SECONDS)
  while not progress.stopped do
    local detail = progress.bytes and ("%.1f MiB"):format(progress.bytes / 2 ^ 20)
      or errors.catch(ask_phase, server, path)
    if not progress.stopped then
      local seconds = (uv.hrtime() - started) / 1e9
      io.stderr:write(
        ("%s%s%s (%d s)"):format(CLEAR_LINE, activity, detail and ": " .. detail or "", seconds)
      )
      progress.shown = true
    end
    task.sleep(REFRESH_SECONDS)
  end
end

--- Runs `body`, and returns its first result. Shows nothing unless standard error is a terminal.
---@param server cli.Client
---@param path string the session's
---@param activity string
---@param body fun(progress: cli.Progress): any
---@return any
function M.during(server, path, activity, body)
  local progress = setmetatable({}, Progress)
  if uv.guess_handle(2) == "tty" and os.getenv("TERM") ~= "dumb" then
    task.start(keep_showing, progress, server, path, activity)
  end
  local value, problem = errors.catch(body, progress)
  progress:stop()
  if problem then
    -- The server's message may quote a name that the session chose.
    errors.raise(problem.code, terminal.harmless(problem.message))
  end
  return value
end

return M
