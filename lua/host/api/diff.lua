--- The diff route.
local errors = require("base.errors")
local fd = require("native.fd")
local fields = require("host.api.changes")
local log = require("base.log")
local overlays = require("host.changes.overlay")
local task = require("base.task")
local uv = require("luv")

local M = {}

local CONTENT_TYPES = { tar = "application/gzip", patch = "text/x-diff", json = "application/json" }

--- The status has been sent by the time that a worker can fail, so the connection is cut instead.
---@param request api.Request
---@param content_type string
---@param diff changes.Diff
local function send(request, content_type, diff)
  local reader, written = nil, task.future()
  if diff.write_request then
    local pipe = assert(uv.pipe({ nonblock = true }, {}))
    local writer = fd.adopt(pipe.write)
    reader = fd.adopt(pipe.read)
    task.start(function()
      written:resolve(diff:write(writer))
    end)
    writer:close()
  end
  local stream = request:stream(200, {
    ["Content-Type"] = content_type,
    ["X-Airlock-Omitted"] = diff.omitted,
    ["X-Airlock-Revision"] = diff.revision,
  })
  local is_whole, problem = diff.start == "" or stream:write(diff.start), nil
  if reader then
    is_whole = is_whole and stream:pump(reader)
    reader:close()
    problem = is_whole and written:wait()
  end
  if is_whole and not problem then
    return stream:finish()
  elseif problem then
    log.warn("diff_failed", { session_id = request.params.id, message = problem })
    diff:withdraw()
  end
  stream:abort()
end

---@param context api.Context
---@return api.Route[]
function M.routes(context)
  local function diff(request)
    local function given(name)
      return request:query(name) ~= "" and request:query(name) or nil
    end
    local overlay, format =
      overlays.find(context.sessions, request.params.id, given("workspace")), given("format") or "tar"
    local folds = given("fold_ignored") or "false"
    if not CONTENT_TYPES[format] then
      errors.invalid("format must be one of: tar, patch, json")
    elseif folds ~= "false" and (folds ~= "true" or format == "tar") then
      errors.invalid("fold_ignored must be true or false, and cannot be true for a tar")
    end
    local options = {
      format = format,
      paths = fields.relative_paths(request:queries("path"), overlay.path),
      folds_ignored = folds == "true",
      reviewer = fields.check_reviewer(given("reviewer")),
      max_bytes = context.diff_max_bytes,
    }
    context.changes:diff(overlay, options, function(prepared)
      send(request, CONTENT_TYPES[format], prepared)
    end)
  end
  return { { method = "GET", path = "/v1/isolated/session/{id}/diff", handler = diff } }
end

return M
