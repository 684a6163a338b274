--- Which environment a sandbox gets. It starts empty.
local M = {}

--- Never passed on from the caller, whatever a profile says. Case does not matter.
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

---@param name string
---@param globs string[]
---@return boolean
local function matches_any(name, globs)
  for _, glob in ipairs(globs) do
    if name:find("^" .. glob:gsub("[^%w*]", "%%%0"):gsub("%*", ".*") .. "$") then
      return true
    end
  end
  return false
end

--- What the profile sets beats what it passes.
---@param rules policy.EnvRules
---@param caller table<string, string> already without AIRLOCK_* and the app's secrets
---@return table<string, string>
function M.build(rules, caller)
  local environment = {}
  for name, value in pairs(caller) do
    if matches_any(name, rules.pass or {}) and not matches_any(name:upper(), M.blacklist) then
      environment[name] = value
    end
  end
  for name, value in pairs(rules.set or {}) do
    environment[name] = value or environment[name]
  end
  return environment
end

return M
