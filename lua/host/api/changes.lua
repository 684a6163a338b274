--- The diff, commit and undo routes.
local errors = require("host.errors")
local fd = require("native.fd")
local json = require("host.json")
local limits = require("policy.limits")
local log = require("host.log")
local orders = require("host.served.order")
local overlays = require("host.changes.overlay")
local task = require("host.task")
local uv = require("luv")

local M = {}

local CONTENT_TYPES = { tar = "application/gzip", patch = "text/x-diff", json = "application/json" }
local STRATEGIES = { overwrite = true, ["skip-existing"] = true, ["fail-on-conflict"] = true }
local FIELDS = {
  strategy = "string",
  paths = "array",
  dry_run = "boolean",
  reset_upper_after = "boolean",
  workspace = "string",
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

--- The status has been sent by the time that a worker can fail, so the connection is cut instead.
---@param request api.Request
---@param headers table<string, string>
---@param worker changes.Worker
local function stream_diff(request, headers, worker)
  local pipe = assert(uv.pipe({ nonblock = true }, {}))
  local reader, writer, written = fd.adopt(pipe.read), fd.adopt(pipe.write), task.future()
  task.start(function()
    written:resolve(worker:try({ type = "write", fds = { writer } }))
  end)
  writer:close()
  local stream = request:stream(200, headers)
  local is_whole = stream:pump(reader)
  reader:close()
  local answer = is_whole and written:wait()
  if answer and answer.type == "done" then
    return stream:finish()
  elseif answer then
    log.warn("diff_failed", { session_id = request.params.id, message = answer.text })
  end
  stream:abort()
end

---@param context api.Context
---@return api.Route[]
function M.routes(context)
  local function diff(request)
    local format, wanted = request:query("format") or "", request:query("workspace")
    format = format == "" and "tar" or format
    local overlay = overlays.find(context.sessions, request.params.id, wanted ~= "" and wanted or nil)
    if not CONTENT_TYPES[format] then
      errors.invalid("format must be one of: tar, patch, json")
    end
    context.changes:diff(overlay, format, function(worker, scan)
      local bytes = tonumber(scan.bytes) --[[@as number]]
      if format ~= "json" and bytes > context.diff_max_bytes then
        local message = "the changes hold %.0f bytes, more than the server's --diff-max-bytes of %s"
        errors.raise(413, "TOO_LARGE", message:format(bytes, limits.format_size(context.diff_max_bytes)))
      end
      stream_diff(
        request,
        { ["Content-Type"] = CONTENT_TYPES[format], ["X-Airlock-Omitted"] = scan.omitted },
        worker
      )
    end)
  end

  local function commit(request)
    local fields, paths = M.read_fields(request), {}
    local overlay = overlays.find(context.sessions, request.params.id, fields.workspace)
    for index, path in ipairs(fields.paths or {}) do
      paths[index] = M.relative_path(path, overlay.path)
    end
    local options = {
      strategy = fields.strategy or "overwrite",
      paths = paths,
      dry_run = fields.dry_run,
      reset = fields.reset_upper_after,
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
    { method = "GET", path = "/v1/isolated/session/{id}/diff", handler = diff },
    { method = "POST", path = "/v1/isolated/session/{id}/commit", handler = commit },
    { method = "POST", path = "/v1/isolated/session/{id}/undo", handler = undo },
  }
end

return M
