--- A scan by the diff worker, which can tell what the commit worker cannot: what git ignores, what happens to
--- refs, and the fingerprint of a change. A commit asks it by path, since the two scans are not the same.
local crypto = require("native.crypto")
local paced = require("host.changes.paced")
local scans = require("host.changes.scan")
local workers = require("host.changes.worker")

local M = {}

M.FINGERPRINT_LENGTH = 32

---@class changes.Survey
---@field worker changes.Worker
---@field changes changes.Change[]
---@field private node_count integer
---@field private paths table<string, changes.Change>?
local Survey = {}
Survey.__index = Survey

---@param worker changes.Worker a diff worker that has not scanned
---@param overlay changes.Overlay
---@param format string
---@return changes.Survey
function M.take(worker, overlay, format)
  local scan = worker:call(overlay:scan_request(format))
  local survey = { worker = worker, node_count = tonumber(scan.count), changes = scans.changes(worker) }
  return setmetatable(survey, Survey)
end

--- Most commits need none, so the worker starts only when it is asked for.
---@param spawner sandbox.Spawner
---@param overlay changes.Overlay
---@return fun(): changes.Survey get, fun() close
function M.on_demand(spawner, overlay)
  local worker, survey
  local function get()
    worker = worker or workers.start({ spawner = spawner, layers = overlay })
    survey = survey or M.take(worker, overlay, "json")
    return survey
  end
  return get, function()
    if worker then
      worker:close()
    end
  end
end

---@param choose fun(change: changes.Change): boolean|string|nil
---@return string
function Survey:marks(choose)
  return scans.marks(self.changes, self.node_count, choose)
end

---@param changes changes.Change[] of any scan
---@param is_meant (fun(change: changes.Change): boolean)? by default all are
---@return string marks
function Survey:marks_of(changes, is_meant)
  local wanted = {}
  for _, change in paced.forwards(changes) do
    wanted[change.path] = not is_meant or is_meant(change) or nil
  end
  return self:marks(function(change)
    return wanted[change.path]
  end)
end

---@param path string
---@return changes.Change?
function Survey:find(path)
  if not self.paths then
    self.paths = {}
    for _, change in paced.forwards(self.changes) do
      self.paths[change.path] = change
    end
  end
  return self.paths[path]
end

--- Git rewrites its index even to look, so that counts by what its two sides stage.
---@param change changes.Change
---@return string?
local function fingerprint_of_index(change)
  local staged = change.staged
  return staged
    and staged.ours
    and crypto
      .sha256(table.concat({ change.path, change.mode, staged.ours, staged.theirs or "" }, "\0"))
      :sub(1, M.FINGERPRINT_LENGTH)
end

---@param changes changes.Change[] of any scan
---@return table<string, string> fingerprints by path; none for a change that this scan lacks
function Survey:fingerprints(changes)
  local marks = self:marks_of(changes)
  local text = self.worker:call({ type = "fingerprint", marks = marks }).fingerprints
  local found, at = {}, 1
  for _, change in paced.forwards(self.changes) do
    if marks:sub(change.index + 1, change.index + 1) == "1" then
      found[change.path], at = text:sub(at, at + M.FINGERPRINT_LENGTH - 1), at + M.FINGERPRINT_LENGTH
    end
  end
  for _, change in paced.forwards(changes) do
    found[change.path] = fingerprint_of_index(change) or found[change.path]
  end
  return found
end

return M
