--- Has the names in a workspace recorded when a session opens; src/changes/inventory.h says why. That happens
--- beside the create, and the session's first use waits at most a second for it.
local errors = require("host.errors")
local git_index = require("host.changes.git_index")
local log = require("host.log")
local process = require("native.process")
local task = require("host.task")
local workers = require("host.changes.worker")

local M = {}

local MAX_WAIT_S = 1
local GIT_INDEX = ".git/index"

---@param worker changes.Worker
---@param overlay changes.Overlay
---@param deadline string a file time
---@param ready task.Future
local function take(worker, overlay, deadline, ready)
  local index = worker:call({ type = "peek", path = GIT_INDEX }).workspace
  if index and not ready.values then
    git_index.set_base(overlay, GIT_INDEX, { text = index })
  end
  task.start(function()
    assert(overlay.session).gone:wait()
    worker:try({ type = "probe" }) -- cuts it short
  end)
  worker:call({ type = "inventory", deadline = deadline })
end

--- Does not wait. Until it is over, the upper cannot be committed or removed.
---@param spawner backend.Spawner
---@param overlay changes.Overlay
---@return task.Future ready resolves when the session may look at the workspace
function M.start(spawner, overlay)
  -- Early, since the timer may be.
  local deadline = ("%.0f"):format(tonumber(process.file_time()) + MAX_WAIT_S * 0.9e9)
  local ready = task.future()
  local cancel = task.after(MAX_WAIT_S, function()
    ready:resolve()
  end)
  task.start(function()
    local worked, problem = pcall(overlay.hold, overlay, false, function()
      workers.using({ spawner = spawner, layers = overlay, writes = true }, function(worker)
        take(worker, overlay, deadline, ready)
      end)
    end)
    if not worked and not overlay.session.dead_reason then
      log.warn("inventory_failed", { session_id = overlay.session_id, message = errors.message_of(problem) })
    end
    cancel()
    ready:resolve()
  end)
  return ready
end

return M
