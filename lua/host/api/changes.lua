--- The commit and undo routes.
local errors = require("base.errors")
local pathname = require("base.pathname")
local schemas = require("base.schema")
local scopes = require("host.session.scope")

local M = {}

local BOOLEAN, STRING = schemas.BOOLEAN, schemas.STRING_OR_EMPTY

M.PATH = schemas.with(schemas.C_STRING, { min = 1, wanted = "a string that is not empty and has no NUL" })
M.REVIEWER = {
  pattern = "^[%w._-]+$",
  max = 64,
  prepare = schemas.empty_as_absent,
  wanted = "at most 64 letters, digits, dots, dashes or underscores",
}

--- A misspelt `dry_run` or `paths` would write what the caller did not mean to, so no field may be unknown.
---@type schema.Schema
M.COMMIT = {
  prepare = schemas.null_as_empty,
  fields = {
    strategy = {
      choices = { "overwrite", "skip-existing", "fail-on-conflict" },
      prepare = schemas.empty_as_absent,
    },
    paths = { items = M.PATH },
    dry_run = BOOLEAN,
    reset_upper_after = BOOLEAN,
    workspace = STRING,
    revision = STRING,
    reviewer = M.REVIEWER,
    unreviewed = BOOLEAN,
    skip_ignored = BOOLEAN,
  },
}
local UNDO = { prepare = schemas.null_as_empty, fields = { dry_run = BOOLEAN, workspace = STRING } }

---@param paths string[] each as `M.PATH` accepts it
---@param workspace string
---@return string[] relative the workspace itself is ""
function M.relative_paths(paths, workspace)
  local relative = {}
  for index, path in ipairs(paths) do
    local is_absolute = path:sub(1, 1) == "/"
    if
      is_absolute and not pathname.is_within(path, workspace) or ("/" .. path .. "/"):find("/../", 1, true)
    then
      errors.invalid(("'%s' is not a path in the workspace"):format(path))
    end
    relative[index] = pathname.normalize(path:sub(is_absolute and #workspace + 1 or 1)):sub(2)
  end
  return relative
end

---@param context api.Context
---@return api.Route[]
function M.routes(context)
  ---@param request api.Request
  ---@param action "commit"|"undo"
  ---@param overlay changes.Overlay
  ---@param is_dry_run boolean?
  ---@param perform fun(): changes.Report?
  local function answer(request, action, overlay, is_dry_run, perform)
    request.exchange:disable_timeout()
    local report
    if is_dry_run then
      report = perform()
    else
      report = scopes.record_commit(assert(context.sessions.audit), action, overlay, perform)
    end
    request:reply_json(report and report.text or "")
  end

  local function commit(request)
    local fields = schemas.read(M.COMMIT, request:json())
    if fields.revision and fields.unreviewed then
      errors.invalid("give either revision or unreviewed, not both")
    end
    local overlay = context.sessions:get_overlay(request.params.id, fields.workspace)
    local options = {
      strategy = fields.strategy or "fail-on-conflict",
      paths = M.relative_paths(fields.paths or {}, overlay.path),
      dry_run = fields.dry_run,
      reset = fields.reset_upper_after,
      revision = fields.revision,
      reviewer = fields.reviewer,
      unreviewed = fields.unreviewed,
      skips_ignored = fields.skip_ignored,
    }
    answer(request, "commit", overlay, fields.dry_run, function()
      return context.changes:commit(overlay, options, request.gone)
    end)
  end

  local function undo(request)
    local fields = schemas.read(UNDO, request:json())
    local overlay = context.sessions:get_overlay(request.params.id, fields.workspace)
    answer(request, "undo", overlay, fields.dry_run, function()
      return context.changes:undo(overlay, fields.dry_run, request.gone)
    end)
  end

  return {
    { method = "POST", path = "/v1/isolated/session/{id}/commit", handler = commit },
    { method = "POST", path = "/v1/isolated/session/{id}/undo", handler = undo },
  }
end

return M
