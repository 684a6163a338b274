--- Which of git's settings make it run a program, or read more configuration.
local M = {}

---@alias policy.ValueTest fun(value: string): boolean

local BOOLEANS = { [""] = true, ["0"] = true, ["1"] = true }
for word in ("true false yes no on off"):gmatch("%a+") do
  BOOLEANS[word] = true
end

--- Commands with no option that names a program.
local PLAIN_COMMANDS = {}
for word in
  ("add blame branch checkout commit diff log reset restore show stash status switch tag"):gmatch("%a+")
do
  PLAIN_COMMANDS[word] = true
end

local function always()
  return true
end

---@type policy.ValueTest
local function unless_boolean(value)
  return not BOOLEANS[value:lower()]
end

--- Git turns the name of a tool or a strategy into a path, so one with a slash can reach the workspace.
---@type policy.ValueTest
local function unless_plain_name(value)
  return value:find("[^%w_ -]") ~= nil
end

---@type policy.ValueTest
local function if_path(value)
  return value:find("/", 1, true) ~= nil
end

--- "ext::COMMAND" and its like.
---@type policy.ValueTest
local function if_remote_helper(value)
  return value:find("^[%w+.-]*::") ~= nil or value:find("^ext:") ~= nil
end

---@type policy.ValueTest
local function if_shell(value)
  return value:find("^%s*!") ~= nil
end

---@type policy.ValueTest
local function unless_never(value)
  return value:lower() ~= "never"
end

--- No "!" is needed: "-c core.pager=..." and "rebase --exec" run programs, and "--output" can write a hook.
---@type policy.ValueTest
local function unless_plain_alias(value)
  return not PLAIN_COMMANDS[value:match("^[^ ]*")] or value:gsub("[\"'\\]", ""):find("--ou", 1, true) ~= nil
end

--- By "section.key" or "section.*", in lower case, whatever the subsection. Keys that end in "cmd", "command"
--- or "program" need no entry.
---@type table<string, policy.ValueTest>
M.rules = {
  ["alias.*"] = unless_plain_alias,
  ["branch.mergeoptions"] = if_path,
  ["branch.pushremote"] = if_remote_helper,
  ["branch.remote"] = if_remote_helper,
  ["browser.path"] = always,
  ["core.askpass"] = always,
  ["core.editor"] = always,
  ["core.fsmonitor"] = unless_boolean,
  ["core.gitproxy"] = always,
  ["core.hookspath"] = always,
  ["core.pager"] = always,
  ["credential.helper"] = always,
  ["diff.external"] = always,
  ["diff.guitool"] = unless_plain_name,
  ["diff.textconv"] = always,
  ["diff.tool"] = unless_plain_name,
  ["difftool.path"] = always,
  ["filter.clean"] = always,
  ["filter.process"] = always,
  ["filter.smudge"] = always,
  ["gc.recentobjectshook"] = always,
  ["help.browser"] = unless_plain_name,
  ["hook.*"] = always,
  ["imap.tunnel"] = always,
  ["include.*"] = always,
  ["includeif.*"] = always,
  ["init.templatedir"] = always,
  ["instaweb.browser"] = unless_plain_name,
  ["instaweb.gitwebdir"] = always,
  ["instaweb.httpd"] = always,
  ["instaweb.modulepath"] = always,
  ["interactive.difffilter"] = always,
  ["lfs.args"] = always,
  ["lfs.clean"] = always,
  ["lfs.path"] = always,
  ["lfs.smudge"] = always,
  ["man.path"] = always,
  ["man.viewer"] = unless_plain_name,
  ["merge.driver"] = always,
  ["merge.guitool"] = unless_plain_name,
  ["merge.tool"] = unless_plain_name,
  ["mergetool.path"] = always,
  ["pager.*"] = unless_boolean,
  ["protocol.allow"] = unless_never,
  ["pull.octopus"] = unless_plain_name,
  ["pull.twohead"] = unless_plain_name,
  ["remote.pushdefault"] = if_remote_helper,
  ["remote.pushurl"] = if_remote_helper,
  ["remote.receivepack"] = always,
  ["remote.uploadpack"] = always,
  ["remote.url"] = if_remote_helper,
  ["remote.vcs"] = always,
  ["sendemail.smtpserver"] = if_path,
  ["sendemail.smtpserveroption"] = always,
  ["sequence.editor"] = always,
  ["submodule.update"] = if_shell,
  ["submodule.url"] = if_remote_helper,
  ["uploadpack.packobjectshook"] = always,
  ["web.browser"] = unless_plain_name,
}

---@param setting policy.GitSetting
---@return boolean
function M.runs_program(setting)
  local section, key = setting.section, setting.key
  if key:sub(-3) == "cmd" or key:sub(-7) == "command" or key:sub(-7) == "program" then
    return true
  elseif section == "url" then
    -- The subsection becomes the start of a URL, so it may be any part of a helper's name.
    local start = setting.subsection or ""
    return if_remote_helper(start) or start:find("^e?x?t?$") ~= nil
  end
  local rule = M.rules[section .. "." .. key] or M.rules[section .. ".*"]
  return rule ~= nil and rule(tostring(setting.value))
end

return M
