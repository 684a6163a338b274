--- Resolves a profile and what it extends into one table, and decides the limits of a call.
local check = require("policy.check")
local limits = require("policy.limits")

local M = {}

---@class policy.EnvRules
---@field set table<string, string|false>? false removes what an extended profile set
---@field default table<string, string|false>? weaker than what is passed
---@field drop string[]? names that a session does not get from the server unless it asks
---@field pass string[]? names of the caller's variables; `*` stands for any text

--- What only sessions use.
---@class policy.SessionRules
---@field root ("host"|"system")? the host's whole root, or only `system_paths`
---@field hidden string[]? host paths to mask
---@field tmp ("private"|"host")?
---@field share_net boolean?
---@field workspace_mode ("rw"|"overlay"|"ro")? for a nested request that names none
---@field environment ("filtered"|"all")? likewise
---@field upper_bytes (string|number|false)? of an upper in memory
---@field allow_root boolean?

--- What a file in profiles/ returns, directly or from a function of the request.
---@class policy.ProfileFile
---@field extends string? default "executor"
---@field python string?
---@field read_only string[]? host paths to show, which must exist
---@field system_paths string[]? the same where they exist; the last part may end in `*`
---@field preload string[]?
---@field session policy.SessionRules?
---@field env policy.EnvRules?
---@field seccomp string? a name in seccomp/
---@field workspace_storage ("memory"|"disk")?
---@field controls table<string, "required"|"required_for_root"|"best_effort">?
---@field limits table<string, string|number|false>?
---@field ceiling table<string, string|number|false>? how far a call may raise each limit

---@class policy.Profile
---@field python string
---@field read_only string[]
---@field system_paths string[]
---@field preload string[]
---@field session policy.SessionRules
---@field env policy.EnvRules
---@field seccomp string
---@field workspace_storage "memory"|"disk"
---@field controls table<string, "required"|"required_for_root"|"best_effort">
---@field limits policy.Limits
---@field ceiling policy.Limits

---@alias policy.Limits table<string, limits.Value>

---@class policy.Request
---@field kind "execution"|"session"
---@field app string?
---@field agent string? of an execution
---@field identity execution.Identity

--- A Lua file that has been run. `parent` loads the one that it extends, which is nil at the root.
---@class policy.Source
---@field file string
---@field value any
---@field parent fun(extends: string?): policy.Source?

local path = check.where("an absolute path without '.' or '..'", function(value)
  return type(value) == "string" and value:find("^/%Z+$") and not (value .. "/"):find("/%.%.?/")
end)

local limit_values = check.map(function(key)
  return function(value, name)
    local parsed, problem = limits.parse(key, value)
    if parsed == nil then
      error("in " .. name:match("^[^.]*") .. ", " .. problem, 0)
    end
    return parsed
  end
end)

---@type check.Checker
local function size(value, name)
  local parsed = limits.parse("max_file_bytes", value)
  if parsed == nil then
    check.reject(name, 'a size such as "2g", or "off"', value)
  end
  return parsed
end

local variables = check.map(function(key, name)
  check.matching("a variable's name", "^[%a_][%w_]*$")(key, name)
  return function(value)
    return value and check.text(type(value) == "number" and tostring(value) or value, name)
  end
end)

local name_pattern = check.matching("a variable's name", "^[%w_*]+$")
local control = check.one_of({ "required", "required_for_root", "best_effort" })

local PROFILE = check.record({
  extends = check.text,
  python = path,
  read_only = check.list(path),
  system_paths = check.list(path),
  preload = check.list(check.matching("a Python module's name", "^[%a_][%w_.]*$")),
  env = check.record({
    set = variables,
    default = variables,
    pass = check.list(name_pattern),
    drop = check.list(name_pattern),
  }),
  session = check.record({
    root = check.one_of({ "host", "system" }),
    hidden = check.list(path),
    tmp = check.one_of({ "private", "host" }),
    share_net = check.of_type("boolean"),
    workspace_mode = check.one_of({ "rw", "overlay", "ro" }),
    environment = check.one_of({ "filtered", "all" }),
    upper_bytes = size,
    allow_root = check.of_type("boolean"),
  }),
  seccomp = check.text,
  workspace_storage = check.one_of({ "memory", "disk" }),
  controls = check.record({
    memory = control,
    processes = control,
    cpu = control,
    idmap = control,
    uid = control,
  }),
  limits = limit_values,
  ceiling = limit_values,
})

--- Lists grow, tables merge key by key, and anything else is replaced.
---@param base table
---@param layer table
---@return table base
local function merge(base, layer)
  for key, value in pairs(layer) do
    if type(value) == "table" then
      base[key] = merge(base[key] or {}, value)
    elseif type(key) == "string" then
      base[key] = value
    end
  end
  for _, item in ipairs(layer) do
    base[#base + 1] = item
  end
  return base
end

--- Raises a message that names the file at fault.
---@param source policy.Source
---@param request policy.Request
---@return policy.Profile
function M.resolve(source, request)
  local value = source.value
  if type(value) == "function" then
    value = value(request)
  end
  local layer = check.file(PROFILE, value, source.file)
  local parent = source.parent(layer.extends)
  layer.extends = nil
  local base = parent and M.resolve(parent, request)
    or { read_only = {}, preload = {}, limits = merge({}, limits.defaults) }
  return merge(base, layer)
end

---@param value limits.Value
---@param bound limits.Value
---@return boolean
local function exceeds(value, bound)
  return (value or math.huge) > (bound or math.huge)
end

--- Weakest first: the profile, the descriptor, the call. A call may always tighten a limit, and may raise it
--- only as far as the profile's ceiling.
---@param profile policy.Profile
---@param from_descriptor policy.Limits
---@param from_call policy.Limits
---@return policy.Limits? limits, string? refusal
function M.limits(profile, from_descriptor, from_call)
  local chosen = merge(merge({}, profile.limits), from_descriptor)
  for key, value in pairs(from_call) do
    local ceiling = profile.ceiling[key]
    if ceiling == nil then
      ceiling = chosen[key]
    end
    if exceeds(value, ceiling) and exceeds(value, chosen[key]) then
      local refusal = "%s: %s is above the profile's ceiling of %s; ceiling.%s in the profile changes that"
      return nil, refusal:format(key, limits.format(key, value), limits.format(key, ceiling), key)
    end
    chosen[key] = value
  end
  return chosen
end

return M
