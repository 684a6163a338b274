--- Whether an overlay holds anything to commit.
local git_index = require("host.changes.git_index")
local workers = require("host.changes.worker")

local M = {}

--- Even `git status` rewrites the index, which is nobody's work unless it stages something new.
---@param worker changes.Worker
---@param overlay changes.Overlay
---@param path string
---@param index string
---@return boolean
local function is_refreshed_index(worker, overlay, path, index)
  local sides = ("/" .. path):find("/%.git/index$") and worker:try({ type = "read", index = index })
  local digest = sides and git_index.digest(sides.new)
  return digest ~= nil
    and sides ~= nil
    and (digest == git_index.digest(sides.old) or digest == git_index.base_of(overlay, path))
end

---@param worker changes.Worker
---@param overlay changes.Overlay
---@return boolean
local function finds_work(worker, overlay)
  worker:call(overlay:scan_request())
  local from = "0"
  while from do
    local batch = worker:call({ type = "list", from = from })
    for row, path in ipairs(batch["path[]"] or {}) do
      if not is_refreshed_index(worker, overlay, path, batch["index[]"][row]) then
        return true
      end
    end
    from = batch.next
  end
  return false
end

--- In doubt, as when the workspace is not there, the answer is yes.
---@param overlay changes.Overlay
---@param spawner sandbox.Spawner
---@return boolean
function M.has_changes(overlay, spawner)
  local job = { spawner = spawner, layers = overlay, writes = true }
  local scanned, found = pcall(workers.using, job, function(worker)
    return finds_work(worker, overlay)
  end)
  return not scanned or found
end

return M
