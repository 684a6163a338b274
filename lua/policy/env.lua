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

--- Each piece between stars is taken where it first occurs. A Lua pattern would try every way to place them.
---@param name string
---@param glob string
---@return boolean
local function matches(name, glob)
  local head, rest = glob:match("^([^*]*)(.*)$")
  if rest == "" or name:sub(1, #head) ~= head then
    return name == glob
  end
  local middle, tail = rest:match("^(.*%*)(.*)$")
  local taken = #head ---@type integer?
  for piece in middle:gmatch("[^*]+") do
    taken = taken and select(2, name:find(piece, taken + 1, true))
  end
  return taken ~= nil and taken + #tail <= #name and name:sub(#name - #tail + 1) == tail
end

---@param name string
---@param globs string[]
---@return integer? index
function M.first_match(name, globs)
  for index, glob in ipairs(globs) do
    if matches(name, glob) then
      return index
    end
  end
end

--- A session's own choice among the server's variables.
---@class policy.Passthrough
---@field mode "deny"|"allow"
---@field keys string[]

--- Whether a variable of the caller is passed on, and the list that decides, with the item if one matched.
---@param name string
---@param rules policy.EnvRules
---@param passthrough policy.Passthrough?
---@return boolean passes, "blacklist"|"pass"|"drop"|"keys"|"mode" list, integer? index
function M.judge(name, rules, passthrough)
  for index, key in ipairs(passthrough and passthrough.keys or {}) do
    if passthrough and key == name then
      return passthrough.mode == "allow", "keys", index
    end
  end
  local blacklisted = M.first_match(name:upper(), M.blacklist)
  if blacklisted and not (passthrough and passthrough.mode == "allow") then
    return false, "blacklist", blacklisted
  elseif not passthrough then
    local passed = M.first_match(name, rules.pass or {})
    return passed ~= nil, "pass", passed
  elseif passthrough.mode == "allow" and passthrough.keys[1] ~= "*" then
    return false, "mode"
  end
  local dropped = M.first_match(name, rules.drop or {})
  return not dropped, dropped and "drop" or "mode", dropped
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
    if M.judge(name, rules, passthrough) then
      environment[name] = value
    end
  end
  for name, value in pairs(rules.set or {}) do
    environment[name] = value or environment[name]
  end
  return environment
end

return M
