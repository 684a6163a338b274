--- Which environment a sandbox gets. It starts empty.
local M = {}

--- Not passed on from the caller, whatever a profile says, unless a session asks in the mode `allow`. Case
--- does not matter.
M.blacklist = {
  "*_API_KEY",
  "*_TOKEN",
  "*_SECRET",
  "*_PASSWORD",
  "AWS_*",
  "ALI_*",
  "ALIYUN_*",
  "K8S_*",
  "KUBE_*",
}

---@type table<string, string>
local patterns = {}

---@param name string
---@param globs string[]
---@return boolean
local function matches_any(name, globs)
  for _, glob in ipairs(globs) do
    patterns[glob] = patterns[glob] or ("^" .. glob:gsub("[^%w*]", "%%%0"):gsub("%*", ".*") .. "$")
    if name:find(patterns[glob]) then
      return true
    end
  end
  return false
end

--- A session's own choice among the server's variables.
---@class policy.Passthrough
---@field mode "deny"|"allow"
---@field keys string[]

---@param name string
---@param rules policy.EnvRules
---@param passthrough policy.Passthrough?
---@return boolean
local function passes(name, rules, passthrough)
  local is_blacklisted = matches_any(name:upper(), M.blacklist)
  if not passthrough then
    return not is_blacklisted and matches_any(name, rules.pass or {})
  end
  for _, key in ipairs(passthrough.keys) do
    if key == name then
      return passthrough.mode == "allow"
    end
  end
  local wants_all = passthrough.mode == "allow" and passthrough.keys[1] == "*"
  return (wants_all or passthrough.mode == "deny" and not is_blacklisted)
    and not matches_any(name, rules.drop or {})
end

--- Weakest first: the profile's defaults, what is passed, what the profile sets.
---@param rules policy.EnvRules
---@param caller table<string, string> already without AIRLOCK_* and the app's secrets
---@param passthrough policy.Passthrough? only for a session
---@return table<string, string>
function M.build(rules, caller, passthrough)
  local environment = {}
  for name, value in pairs(rules.default or {}) do
    environment[name] = value or nil
  end
  for name, value in pairs(caller) do
    if passes(name, rules, passthrough) then
      environment[name] = value
    end
  end
  for name, value in pairs(rules.set or {}) do
    environment[name] = value or environment[name]
  end
  return environment
end

return M
