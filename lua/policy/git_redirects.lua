--- Which settings of an existing repository a session may not change although they run no program: those that
--- say where git sends the user's work and credentials, how the repository is stored, and when git forgets.
local M = {}

local REMOTE_KEYS = { url = true, pushurl = true, push = true, fetch = true, mirror = true, proxy = true }
local SECTIONS = { url = true, http = true, credential = true }
local NAMES = {
  ["branch.pushremote"] = true,
  ["extensions.objectformat"] = true,
  ["extensions.refstorage"] = true,
  ["gc.pruneexpire"] = true,
  ["gc.reflogexpire"] = true,
  ["gc.reflogexpireunreachable"] = true,
  ["lfs.pushurl"] = true,
  ["lfs.url"] = true,
  ["remote.pushdefault"] = true,
}

---@class policy.SettingChange
---@field setting policy.GitSetting any of that name
---@field old policy.GitSetting[] all of that name, in order
---@field new policy.GitSetting[]

---@param change policy.SettingChange
---@return boolean
local function names_a_url(change)
  for _, setting in ipairs(change.new) do
    if tostring(setting.value):find("[:/]") then
      return true
    end
  end
  return false
end

---@param change policy.SettingChange
---@param has_remote fun(name: string): boolean whether the workspace may have a remote of that name
---@return boolean
local function is_guarded(change, has_remote)
  local setting = change.setting
  local name, is_replaced =
    setting.section .. "." .. setting.key, change.old[1] ~= nil and change.new[1] ~= nil
  if setting.section == "remote" and setting.subsection then
    return REMOTE_KEYS[setting.key] and has_remote(setting.subsection) or false
  elseif name == "branch.remote" then
    return is_replaced or names_a_url(change)
  elseif name == "submodule.url" then
    return is_replaced
  elseif name == "core.repositoryformatversion" then
    return change.old[1] ~= nil and change.old[1].value ~= "0"
  end
  return SECTIONS[setting.section] or NAMES[name] or false
end

---@param change policy.SettingChange
---@return boolean
local function differs(change)
  for position = 1, math.max(#change.old, #change.new) do
    if (change.old[position] or {}).value ~= (change.new[position] or {}).value then
      return true
    end
  end
  return false
end

--- The order of values counts, since git fetches from a remote's first URL.
---@param old policy.GitSetting[]
---@param new policy.GitSetting[]
---@param is_additional boolean whether the file adds to another, whose remotes are not known here
---@return policy.SettingChange[]
function M.find(old, new, is_additional)
  local all, by_name, remotes, found = {}, {}, {}, {}
  for _, side in ipairs({ { "old", old }, { "new", new } }) do
    for _, setting in ipairs(side[2]) do
      local change = by_name[setting.name] or { setting = setting, old = {}, new = {} }
      all[#all + 1], by_name[setting.name] = not by_name[setting.name] and change or nil, change
      table.insert(change[side[1]], setting)
    end
  end
  for _, setting in ipairs(old) do
    remotes[setting.section == "remote" and setting.subsection or false] = true
  end
  local function has_remote(name)
    return is_additional or remotes[name] or false
  end
  for _, change in ipairs(all) do
    found[#found + 1] = differs(change) and is_guarded(change, has_remote) and change or nil
  end
  return found
end

return M
