--- Reads the body that creates a session, flat or nested. Null is absent.
local errors = require("base.errors")
local json = require("base.json")
local spawners = require("sandbox.spawner")
local unknown_fields = require("host.session.unknown_fields")

local M = {}

local MAX_MOUNTS = 16
local LONGEST_PATH = 2048
local LONGEST_S = 10 * 365 * 24 * 60 * 60
M.DEFAULT_RETAIN_S = 7 * 24 * 60 * 60
local NESTED_IDLE_TIMEOUT_S, NESTED_RUN_TIMEOUT_S = 1800, 300

---@type session.Fields
local FIELDS = {
  workspace = {
    path = true,
    mode = true,
    persist = { enabled = true, retain_seconds = true, max_size_bytes = true },
  },
  overlays = { path = true, mode = true, persist = true },
  binds = { source = true, dest = true, readonly = true },
  env_passthrough = { mode = true, keys = true },
  extra_writable = true,
  profile = true,
  app = true,
  share_net = true,
  uid = true,
  gid = true,
  uid_mode = true,
  idle_timeout_seconds = true,
}
local FLAT_FIELDS = { isolation = true }
for name, inner in pairs(FIELDS) do
  FLAT_FIELDS[name] = inner
end

---@class session.Workspace
---@field path string where the shell sees it
---@field mode "rw"|"overlay"|"ro"|nil the profile fills in a missing one
---@field is_kept boolean? whether an overlay's changes outlive the session
---@field source string? on the host, without links
---@field upper string? its name beneath the upper root

---@class session.Bind
---@field source string
---@field dest string
---@field readonly boolean

---@class session.Persistence
---@field retain_seconds integer
---@field asked_retain_s integer? unless it is the default
---@field max_size_bytes integer?

---@class session.Request
---@field nested boolean
---@field is_probe boolean? the server's own, whose workspace no ceiling bounds
---@field profile string
---@field app string?
---@field workspaces session.Workspace[]
---@field overlays session.Workspace[] those of `workspaces` that came as overlays
---@field retention session.Persistence
---@field persist session.Persistence? the same, if not even a DELETE is to discard the changes
---@field extra_writable string[]
---@field binds session.Bind[]
---@field share_net boolean?
---@field env_passthrough policy.Passthrough?
---@field uid integer?
---@field gid integer?
---@field idle_timeout_s integer
---@field asked_idle_timeout_s integer? unless it is the default
---@field run_timeout_s integer
---@field warnings string[] for the answer

--- How this server gives a session its ids.
---@return "setpriv"|"userns"
function M.uid_mode()
  return spawners.is_rootless and "userns" or "setpriv"
end

local TYPE_NAMES =
  { integer = "a whole number", array = "a list", object = "an object", boolean = "true or false" }

--- Reads one field. `place` is the start of its name in messages.
---@param object table
---@param key string|integer
---@param wanted json.Type
---@param place string
---@return any
local function field(object, key, wanted, place)
  local value = object[key]
  if value == nil or value == json.null then
    return nil
  elseif json.type(value) ~= wanted then
    errors.invalid(string.format("%s%s must be %s", place, key, TYPE_NAMES[wanted] or "a string"))
  end
  return value
end

---@param object table
---@param key string
---@param lowest number
---@param highest number
---@param place string
---@return integer?
local function number_field(object, key, lowest, highest, place)
  local value = json.tonumber(field(object, key, "integer", place))
  if value and (value < lowest or value > highest) then
    errors.invalid(string.format("%s%s must be from %d to %d", place, key, lowest, highest))
  end
  return value --[[@as integer?]]
end

--- Some clients send "" for a choice that they leave to the server.
---@param object table
---@param key string
---@param choices string[]
---@param place string
---@return any
local function choice_field(object, key, choices, place)
  local value = field(object, key, "string", place)
  for _, choice in ipairs(choices) do
    if value == choice then
      return value
    end
  end
  if value and value ~= "" then
    errors.invalid(string.format("%s%s must be one of: %s", place, key, table.concat(choices, ", ")))
  end
end

---@param object table
---@param key string|integer
---@param place string
---@return string
local function path_field(object, key, place)
  local path, parts = field(object, key, "string", place) or "", {}
  if not path:find("^/%Z*$") or #path > LONGEST_PATH then
    errors.invalid(
      string.format("%s%s must be an absolute path of at most %d bytes", place, key, LONGEST_PATH)
    )
  end
  for part in path:gmatch("[^/]+") do
    if part == ".." then
      parts[#parts] = nil
    elseif part ~= "." then
      parts[#parts + 1] = part
    end
  end
  if #parts == 0 then
    errors.invalid(place .. key .. " must not be the root directory")
  end
  return "/" .. table.concat(parts, "/")
end

---@generic T
---@param object table
---@param key string
---@param place string
---@param read fun(list: table, index: integer, place: string): T
---@return T[]
local function list_field(object, key, place, read)
  local list, items = field(object, key, "array", place) or {}, json.array()
  for index = 1, #list do
    items[index] = read(list, index, place .. key .. " item ")
  end
  return items
end

---@param list table
---@param index integer
---@param place string
---@return table item, string place
local function object_item(list, index, place)
  return field(list, index, "object", place) or {}, place .. index .. ": "
end

local MODES = { "rw", "overlay", "ro" }

---@param list table
---@param index integer
---@param place string
---@return session.Workspace
local function read_overlay(list, index, place)
  local item, name = object_item(list, index, place)
  local mode, persist =
    choice_field(item, "mode", MODES, name) or "overlay", field(item, "persist", "boolean", name)
  if persist ~= nil and mode ~= "overlay" then
    errors.invalid(name .. "persist is only for the mode overlay")
  end
  return {
    path = path_field(item, "path", name),
    mode = mode,
    is_kept = mode == "overlay" and persist ~= false,
  }
end

---@param list table
---@param index integer
---@param place string
---@return session.Bind
local function read_bind(list, index, place)
  local item, name = object_item(list, index, place)
  local source = path_field(item, "source", name)
  local has_dest = (field(item, "dest", "string", name) or "") ~= ""
  return {
    source = source,
    dest = has_dest and path_field(item, "dest", name) or source,
    readonly = field(item, "readonly", "boolean", name) or false,
  }
end

---@param workspace table
---@return session.Persistence, boolean? enabled
local function read_persistence(workspace)
  local persist = type(workspace.persist) == "boolean" and { enabled = workspace.persist }
    or field(workspace, "persist", "object", "workspace.")
    or {}
  local place = "workspace.persist."
  local max_size_bytes = number_field(persist, "max_size_bytes", 0, 2 ^ 53, place)
  local retain_s = number_field(persist, "retain_seconds", 0, LONGEST_S, place)
  local persistence = {
    retain_seconds = retain_s or M.DEFAULT_RETAIN_S,
    asked_retain_s = retain_s,
    max_size_bytes = max_size_bytes ~= 0 and max_size_bytes or nil,
  }
  return persistence, field(persist, "enabled", "boolean", place)
end

---@param body table
---@return policy.Passthrough?
local function read_passthrough(body)
  local given, place = field(body, "env_passthrough", "object", ""), "env_passthrough."
  local mode = given and choice_field(given, "mode", { "deny", "allow" }, place)
  -- With neither a mode nor keys, it says nothing, and the profile decides.
  if not mode and not (given and #(field(given, "keys", "array", place) or {}) > 0) then
    return nil
  end
  return {
    mode = mode or "deny",
    keys = list_field(given, "keys", place, function(list, index, name)
      local key = field(list, index, "string", name) or ""
      return #key <= 256 and index <= 1024 and key or errors.invalid(place .. "keys is too long")
    end),
  }
end

---@param request session.Request
---@param body table
local function read_workspaces(request, body)
  local main = field(body, "workspace", "object", "")
  local retention, is_enabled = read_persistence(main or {})
  request.retention, request.persist = retention, is_enabled and retention or nil
  if main then
    request.workspaces[1] = {
      path = path_field(main, "path", "workspace."),
      mode = choice_field(main, "mode", MODES, "workspace.") or not request.nested and "overlay" or nil,
      is_kept = is_enabled ~= false,
    }
  end
  for _, overlay in ipairs(request.overlays) do
    table.insert(request.workspaces, overlay)
  end
  if #request.workspaces == 0 then
    errors.invalid("workspace.path is required")
  elseif #request.workspaces + #request.binds + #request.extra_writable > MAX_MOUNTS then
    errors.invalid("a session can have at most " .. MAX_MOUNTS .. " workspaces, binds and writable paths")
  end
end

--- Raises the API's error for a body that is wrong in itself.
---@param document any
---@return session.Request
function M.parse(document)
  if json.type(document) ~= "object" then
    errors.invalid("the body must be a JSON object")
  end
  local nested = field(document, "isolation", "object", "")
  local body = nested or document
  local profile, app = field(body, "profile", "string", "") or "", field(body, "app", "string", "")
  if not profile:find("^[%w_-]*$") or #profile > 128 then
    errors.invalid("profile must be the name of a loaded profile")
  end
  local idle_timeout_s = number_field(body, "idle_timeout_seconds", 0, LONGEST_S, "")
  local request = {
    nested = nested ~= nil,
    warnings = unknown_fields.check(document, nested and { isolation = FIELDS } or FLAT_FIELDS),
    profile = profile == "" and "strict" or profile,
    app = app ~= "" and app or nil,
    workspaces = {},
    overlays = list_field(body, "overlays", "", read_overlay),
    extra_writable = list_field(body, "extra_writable", "", path_field),
    binds = list_field(body, "binds", "", read_bind),
    share_net = field(body, "share_net", "boolean", ""),
    env_passthrough = read_passthrough(body),
    uid = number_field(body, "uid", 0, 2 ^ 32 - 1, ""),
    gid = number_field(body, "gid", 0, 2 ^ 32 - 1, ""),
    idle_timeout_s = idle_timeout_s or nested and NESTED_IDLE_TIMEOUT_S or 0,
    asked_idle_timeout_s = idle_timeout_s,
    run_timeout_s = nested and NESTED_RUN_TIMEOUT_S or 0,
  }
  read_workspaces(request, body)
  local uid_mode = choice_field(body, "uid_mode", { "setpriv", "userns" }, "")
  if uid_mode and uid_mode ~= M.uid_mode() then
    errors.raise("not_supported", ("the uid_mode %s is not available; use %s"):format(uid_mode, M.uid_mode()))
  end
  return request
end

return M
