--- What a path is to git, as far as its names tell.
local M = {}

--- A filesystem that ignores case also takes these for ASCII: the Kelvin sign, long s and some ligatures.
local FOLDED = {
  ["\226\132\170"] = "k",
  ["\197\191"] = "s",
  ["\239\172\129"] = "fi",
  ["\239\172\133"] = "st",
  ["\239\172\134"] = "st",
}

--- Git keeps files named HEAD in these, which is enough to make them pass for repositories of their own.
local HAS_HEADS = { logs = true, refs = true, sequencer = true }

local HOOK_STARTS = {}
for start in
  ("applypatch- commit- fsmonitor- p4- post- pre- prepare- proc- push- reference- sendemail- update"):gmatch(
    "%S+"
  )
do
  HOOK_STARTS[start] = true
end

--- A directory. A repository is ".git", a bare "NAME.git", or what one keeps for a submodule or a worktree.
---@class policy.GitPlace
---@field name string? its own, in lower case
---@field is_repository boolean? git may read hooks and configuration from it
---@field is_hooks boolean?
---@field holds "modules"|"worktrees"|false|nil its entries are repositories
---@field in_repository boolean?
---@field in_dot_git boolean?
---@field in_hooks boolean?
---@field in_modules boolean? a submodule's name may have slashes, so any directory here may be a repository
---@field among_heads boolean?
---@field in_refs boolean? branches may have any name, "config" and "hooks/new" included

---@param path string
---@return string
function M.fold(path)
  return (path:lower():gsub("[\197\226\239][\128-\191][\128-\191]?", FOLDED))
end

--- For a directory of hooks that holds other files too.
---@param name string
---@return boolean
function M.is_hook_name(name)
  return not name:find(".", 1, true) and HOOK_STARTS[name:match("^[^-]*%-?")] or false
end

---@param place policy.GitPlace
---@param name string
local function descend(place, name)
  local from_repository, is_named_git = place.is_repository, name:sub(-4) == ".git"
  place.among_heads = place.among_heads or from_repository and HAS_HEADS[name]
  place.in_refs = place.in_refs or from_repository and name == "refs" and not place.in_hooks
  place.is_repository = is_named_git or place.in_modules or place.among_heads or place.holds == "worktrees"
  place.is_hooks = from_repository and name == "hooks"
  place.holds = from_repository and (name == "modules" or name == "worktrees") and name
  place.in_repository = place.in_repository or is_named_git
  place.in_dot_git = place.in_dot_git or name == ".git"
  place.in_hooks = place.in_hooks or place.is_hooks
  place.in_modules = place.in_modules or place.holds == "modules"
  place.name = name
end

---@param directory string absolute
---@return policy.GitPlace
function M.place(directory)
  local place, folded = {}, M.fold(directory)
  if folded:find(".git", 1, true) then
    for name in folded:gmatch("[^/]+") do
      descend(place, name)
    end
  end
  return place
end

--- Where `target` leads from `directory`. Nil if ".." follows a name, which could be a link to anywhere.
---@param directory string absolute, without links
---@param target string
---@return string?
function M.resolve(directory, target)
  local names, has_descended = {}, false
  for name in (target:sub(1, 1) == "/" and "" or directory):gmatch("[^/]+") do
    names[#names + 1] = name
  end
  for name in target:gmatch("[^/]+") do
    if name == ".." and has_descended then
      return nil
    elseif name == ".." then
      names[#names] = nil
    elseif name ~= "." then
      names[#names + 1], has_descended = name, true
    end
  end
  return "/" .. table.concat(names, "/")
end

---@param directory string
---@param path string
---@return boolean
function M.contains(directory, path)
  return directory == "/" or (path .. "/"):sub(1, #directory + 1) == directory .. "/"
end

return M
