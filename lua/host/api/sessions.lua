--- The routes that create, describe and delete sessions.
local clock = require("host.clock")
local json = require("host.json")
local overlays = require("host.changes.overlay")
local specs = require("host.session.spec")

local M = {}

local BASE = "/v1/isolated"

---@param list any[]
---@return any[]?
local function if_any(list)
  return #list > 0 and list or nil
end

---@param session session.Session
---@return table
local function status_of(session)
  return {
    status = session.dead_reason and "dead" or "active",
    created_at = clock.rfc3339(session.created_at_ms),
    last_run_at = clock.rfc3339(session.last_run_at_ms),
    idle_remaining_seconds = session:idle_remaining_s(),
  }
end

---@param spec session.Spec
---@return table
local function main_workspace(spec)
  local persist = spec.persist
  return {
    path = spec.workspaces[1].path,
    mode = spec.workspaces[1].mode,
    persist = persist and {
      enabled = true,
      retain_seconds = persist.retain_seconds,
      max_size_bytes = persist.max_size_bytes,
    },
  }
end

---@param session session.Session
---@return table
local function state_of(session)
  local spec, state, further = session.spec, status_of(session), {}
  for index, overlay in ipairs(spec.overlays) do
    further[index] = { path = overlay.path, mode = overlay.mode }
    if overlay.mode == "overlay" then
      further[index].persist = overlay.on_disk and overlay.upper ~= nil
    end
  end
  local passthrough = spec.env_passthrough --[[@as policy.Passthrough]]
  state.profile, state.app, state.workspace = spec.profile, spec.app, main_workspace(spec)
  state.share_net, state.uid_mode, state.uid, state.gid = spec.share_net, specs.uid_mode(), spec.uid, spec.gid
  state.env_passthrough = { mode = passthrough.mode, keys = if_any(passthrough.keys) }
  state.idle_timeout_seconds = spec.idle_timeout_s
  state.binds, state.extra_writable, state.overlays =
    if_any(spec.binds), if_any(spec.extra_writable), if_any(further)
  state.controls_missing, state.dead_reason = if_any(session.controls_missing), session.dead_reason
  state.progress = session.progress
  return state
end

---@param session session.Session
---@param can_commit boolean
---@return table
local function artifacts_of(session, can_commit)
  local path = BASE .. "/session/" .. session.id
  local urls = { diff_url = path .. "/diff", commit_url = can_commit and path .. "/commit" or nil }
  return #overlays.kept_by(session.spec) > 0 and urls or json.null
end

--- The sessions that are gone, but whose changes can still be diffed and committed.
---@param sessions session.Registry
---@return table[]
local function retained_by(sessions)
  local rows = {}
  for id, record in pairs(sessions.uppers and sessions.uppers.retained or {}) do
    if not sessions:find(id) then
      local expires_at = clock.rfc3339(record.ended_at_ms + record.retain_seconds * 1000)
      rows[#rows + 1] = { session_id = id, workspace = record.workspaces[1].path, expires_at = expires_at }
    end
  end
  table.sort(rows, function(a, b)
    return a.expires_at < b.expires_at
  end)
  return rows
end

---@param context api.Context
---@return api.Route[]
function M.routes(context)
  local sessions = context.sessions

  local function create(request)
    local session = sessions:create(specs.parse(request:json()))
    -- A client that has left could never learn the id, or delete the session.
    if request.gone.values then
      return sessions:delete(session.id, "its client left")
    end
    request:reply(201, {
      session_id = session.id,
      created_at = clock.rfc3339(session.created_at_ms),
      isolation = { profile = session.spec.profile, workspace = main_workspace(session.spec) },
      artifacts = artifacts_of(session, not context.changes.cannot_commit),
      controls_missing = if_any(session.controls_missing),
      warnings = if_any(session.warnings),
    })
  end

  local function list(request)
    local rows = json.array()
    for index, session in ipairs(sessions:list()) do
      rows[index] = status_of(session)
      rows[index].session_id, rows[index].workspace = session.id, main_workspace(session.spec)
    end
    request:reply(200, { sessions = rows, retained = if_any(retained_by(sessions)) })
  end

  local function describe(request)
    request:reply(200, state_of(sessions:get(request.params.id)))
  end

  local function delete(request)
    sessions:delete(request.params.id, "it was deleted")
    request:reply(200)
  end

  return {
    { method = "POST", path = BASE .. "/session", handler = create },
    { method = "GET", path = BASE .. "/sessions", handler = list },
    { method = "GET", path = BASE .. "/session/{id}", handler = describe },
    { method = "DELETE", path = BASE .. "/session/{id}", handler = delete },
  }
end

return M
