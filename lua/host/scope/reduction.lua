--- Reads a scope's side files, and has the reducer merge them.
local calls = require("store.calls")
local json = require("base.json")
local tables = require("base.tables")
local task = require("base.task")
local uv = require("luv")

local M = {}

---@param path string
---@return any document nil if it is missing or torn
local function read(path)
  local status = task.await_fs(uv.fs_stat, path)
  local file = status and status.size <= calls.MAX_SIDE_FILE_BYTES and task.await_fs(uv.fs_open, path, "r", 0)
  if not (status and file) then
    return nil
  end
  local text = task.await_fs(uv.fs_read, file, status.size, 0)
  uv.fs_close(file)
  return (json.decode(text or "", { max_depth = 100 }))
end

--- An app's reducer is in another process and state. Data that it left alone gets its JSON types back, and
--- what it returned must pass the shipped reducer, so that it cannot spoil the result.
---@param supervisor scope.Supervisor
---@param files policy.SideFiles
---@return policy.Reduced
local function by_app(supervisor, files)
  local reducer, originals = require("policy.reducer"), {}
  for _, event in ipairs(reducer.merge(reducer.empty(), files).events) do
    originals[event.record_id] = event
  end
  local theirs = assert(supervisor:ask("reducer", "merge", reducer.empty(), files))
  local checked = reducer.merge(
    reducer.empty(),
    { events = { items = theirs.events, dropped = theirs.dropped }, deltas = { items = theirs.deltas } }
  )
  for index, event in ipairs(checked.events) do
    checked.events[index] = tables.same(event, originals[event.record_id]) and originals[event.record_id]
      or event
  end
  assert(json.encode(checked, { max_depth = 100 }))
  return checked
end

--- An app's reducer that fails contributes nothing: it may be there to hold something back.
---@param scope scope.Scope
---@param directory native.Fd the evidence
---@return policy.Reduced?
function M.of(scope, directory)
  local root = directory:path() .. "/"
  local files = { events = read(root .. calls.EVENTS_FILE), deltas = read(root .. calls.DELTAS_FILE) }
  if not next(files) then
    return nil
  elseif not scope.app.sources["policy/reducer.lua"] then
    local reducer = require("policy.reducer")
    return reducer.merge(reducer.empty(), files)
  end
  local done, reduced = pcall(by_app, scope.supervisor, files)
  if done then
    return reduced
  end
  scope.evidence:log("events and deltas were left out: " .. tostring(reduced))
end

return M
