--- The commit and undo routes.
local errors = require("base.errors")
local json = require("base.json")
local orders = require("host.server.order")
local overlays = require("host.changes.overlay")

local M = {}

local MAX_REVIEWER_LENGTH = 64
local STRATEGIES = { overwrite = true, ["skip-existing"] = true, ["fail-on-conflict"] = true }
local FIELDS = {
  strategy = "string",
  paths = "array",
  dry_run = "boolean",
  reset_upper_after = "boolean",
  workspace = "string",
  revision = "string",
  reviewer = "string",
  unreviewed = "boolean",
  skip_ignored = "boolean",
}
local UNDO_FIELDS = { dry_run = "boolean", workspace = "string" }

--- A misspelt `dry_run` or `paths` would write what the caller did not mean to, so no field may be unknown.
---@param request api.Request
---@return table
function M.read_fields(request)
  local body = request:json()
  local fields = (body == nil or body == json.null) and {} or orders.fields_of(body, FIELDS)
  for name, value in pairs(fields) do
    if value == "" then
      fields[name] = nil
    end
  end
  if fields.strategy and not STRATEGIES[fields.strategy] then
    errors.invalid("strategy must be one of: overwrite, skip-existing, fail-on-conflict")
  elseif fields.revision and fields.unreviewed then
    errors.invalid("give either revision or unreviewed, not both")
  end
  return fields
end

---@param path any
---@param workspace string
---@return string relative empty for the workspace itself
function M.relative_path(path, workspace)
  if type(path) ~= "string" or path == "" or path:find("%z") then
    errors.invalid("each of paths must be a string that is not empty and has no NUL")
  end
  local is_absolute, parts = path:sub(1, 1) == "/", {}
  if
    is_absolute and (path .. "/"):sub(1, #workspace + 1) ~= workspace .. "/"
    or ("/" .. path .. "/"):find("/../", 1, true)
  then
    errors.invalid(("'%s' is not a path in the workspace"):format(path))
  end
  for part in path:sub(is_absolute and #workspace + 1 or 1):gmatch("[^/]+") do
    parts[#parts + 1] = part ~= "." and part or nil
  end
  return table.concat(parts, "/")
end

---@param paths any[]
---@param workspace string
---@return string[]
function M.relative_paths(paths, workspace)
  local relative = {}
  for index, path in ipairs(paths) do
    relative[index] = M.relative_path(path, workspace)
  end
  return relative
end

---@param name string?
---@return string?
function M.check_reviewer(name)
  if name and (#name > MAX_REVIEWER_LENGTH or name:find("[^%w._-]")) then
    errors.invalid(
      ("reviewer must be at most %d letters, digits, dots, dashes or underscores"):format(MAX_REVIEWER_LENGTH)
    )
  end
  return name
end

---@param context api.Context
---@return api.Route[]
function M.routes(context)
  local function commit(request)
    local fields = M.read_fields(request)
    local overlay = overlays.find(context.sessions, request.params.id, fields.workspace)
    local options = {
      strategy = fields.strategy or "fail-on-conflict",
      paths = M.relative_paths(fields.paths or {}, overlay.path),
      dry_run = fields.dry_run,
      reset = fields.reset_upper_after,
      revision = fields.revision,
      reviewer = M.check_reviewer(fields.reviewer),
      unreviewed = fields.unreviewed,
      skips_ignored = fields.skip_ignored,
    }
    request.exchange:disable_timeout()
    local report = context.changes:commit(overlay, options, request.gone)
    request:reply_json(report and report.text or "")
  end

  local function undo(request)
    local body = request:json()
    local fields = (body == nil or body == json.null) and {} or orders.fields_of(body, UNDO_FIELDS)
    local wanted = fields.workspace ~= "" and fields.workspace or nil
    local overlay = overlays.find(context.sessions, request.params.id, wanted)
    request.exchange:disable_timeout()
    local report = context.changes:undo(overlay, fields.dry_run, request.gone)
    request:reply_json(report and report.text or "")
  end

  return {
    { method = "POST", path = "/v1/isolated/session/{id}/commit", handler = commit },
    { method = "POST", path = "/v1/isolated/session/{id}/undo", handler = undo },
  }
end

return M
