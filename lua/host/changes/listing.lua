--- A worker's scan as a list of changes, and choices among them in the form that a worker takes.
local buffer = require("string.buffer")
local paced = require("host.changes.paced")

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

return M
