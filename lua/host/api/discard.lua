--- The route that throws changes away.
local changes_api = require("host.api.changes")
local json = require("base.json")
local schemas = require("base.schema")

local M = {}

--- A misspelt field or an empty list would discard more than the caller meant to, so both are refused.
---@type schema.Schema
local BODY = {
  prepare = schemas.null_as_empty,
  fields = {
    paths = {
      items = changes_api.PATH,
      min = 1,
      max = 1000,
      wanted = "a list of 1 to 1000 paths; leave it out to discard everything",
    },
    workspace = schemas.STRING,
  },
}

---@param context api.Context
---@return api.Route[]
function M.routes(context)
  local sessions = context.sessions

  ---@param request api.Request
  ---@param workspace string?
  ---@param paths string[]
  ---@param answer table to which this adds
  local function discard_in(request, workspace, paths, answer)
    local overlay = sessions:get_overlay(request.params.id, workspace)
    local outcome =
      context.changes:discard(overlay, changes_api.relative_paths(paths, overlay.path), request.gone)
    if outcome then
      for _, path in ipairs(outcome.discarded) do
        table.insert(answer.discarded, path)
      end
      answer.discarded_count = answer.discarded_count + outcome.discarded_count
      answer.unchanged = paths[1] and outcome.unchanged[1] and outcome.unchanged or nil
    end
  end

  ---@param id string of a session that is dead or gone
  local function remove(id)
    if sessions:find(id) or not sessions:find_retained(id) then
      sessions:delete(id, "it was discarded")
    end
    if sessions:find_retained(id) then
      sessions.retention:remove(id, "discarded")
    end
  end

  local function discard(request)
    local fields, session = schemas.read(BODY, request:json()), sessions:find(request.params.id)
    local answer = { removed = false, discarded = json.array(), discarded_count = 0 }
    request.exchange:disable_timeout()
    if fields.paths or fields.workspace then
      discard_in(request, fields.workspace, fields.paths or {}, answer)
    elseif session and not session.dead_reason then
      sessions:get_overlay(session.id) -- refuses a session that has no overlay
      for _, workspace in ipairs(session.overlays) do
        discard_in(request, workspace.path, {}, answer)
      end
    else
      remove(request.params.id)
      answer = { removed = true }
    end
    request:reply(200, answer)
  end

  return { { method = "POST", path = "/v1/isolated/session/{id}/discard", handler = discard } }
end

return M
