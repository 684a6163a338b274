--- A worker's scan as a list of changes, and choices among them in the form that a worker takes.
local buffer = require("string.buffer")
local git_index = require("host.changes.git_index")
local paced = require("host.changes.paced")
local workers = require("host.changes.worker")

local M = {}

---@param text string?
---@return string?
local function unless_empty(text)
  return text ~= "" and text or nil
end

---@param batch table
---@param row integer
---@return changes.Change
local function change_in(batch, row)
  local old_type = unless_empty(batch["old_kind[]"][row])
  return {
    index = tonumber(batch["index[]"][row]),
    parent = tonumber(batch["parent[]"][row]),
    path = batch["path[]"][row],
    change = batch["change[]"][row],
    type = batch["kind[]"][row],
    mode = batch["change[]"][row] ~= "deleted" and tonumber(batch["mode[]"][row]) or nil,
    old_type = old_type,
    old_mode = old_type and tonumber(batch["old_mode[]"][row]),
    was_directory = old_type == "directory",
    linked_to = unless_empty(batch["linked[]"][row]),
    conflicts = batch["conflicts[]"][row] == "1",
    refusal = unless_empty(batch["refusal[]"][row]),
    ignored_at = batch["ignored[]"] and unless_empty(batch["ignored[]"][row]),
    is_expressed = batch["expresses[]"] and batch["expresses[]"][row] == "1",
  }
end

---@param worker changes.Worker which has scanned
---@return changes.Change[]
function M.changes(worker)
  local changes, from = {}, "0"
  while from do
    local batch = worker:call({ type = "list", from = from })
    for row in ipairs(batch["path[]"] or {}) do
      changes[#changes + 1] = change_in(batch, row)
    end
    from = batch.next
  end
  return changes
end

---@param changes changes.Change[]
---@param node_count integer
---@param choose fun(change: changes.Change): boolean|string|nil true stands for "1", and false for "0"
---@return string marks one character for each node of the scan
function M.marks(changes, node_count, choose)
  local marks = buffer.new(node_count)
  for _, change in paced.forwards(changes) do
    local mark = choose(change)
    marks:put(("0"):rep(change.index - #marks), mark == true and "1" or mark or "0")
  end
  return marks:put(("0"):rep(node_count - #marks)):get()
end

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

--- Whether there is anything to commit. In doubt, as when the workspace is not there, the answer is yes.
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
