--- Warns of what is valid in a descriptor, but opens more than its author may think, or does nothing.
local lines = require("app.lines")
local profile_risks = require("workbench.check.profile_risks")
local suggest = require("policy.suggest")
local uv = require("luv")

local M = {}

local IDENTITY_PARAMS = { user = "user", user_id = "user", tenant = "tenant", tenant_id = "tenant" }
local READABLE_BY_OTHERS = tonumber("004", 8)

---@param findings checking.Findings
---@param app app.App
---@param path string
---@param runtime app.Runtime
local function check_runtime(findings, app, path, runtime)
  local place = lines.place(app, path .. ".mode")
  if runtime.mode == "local" then
    findings:warn(
      place,
      "the mode local does not isolate: programs get your files and network; prefer native"
    )
  elseif runtime.mode == "none" then
    findings:error(place, "the mode none is for single tools, and no program would run; write native")
  end
  if runtime.container_strategy == "combined" then
    local message =
      "the program shares a container with the secrets and the network of its tools; prefer split"
    findings:warn(lines.place(app, path .. ".container_strategy"), message)
  end
  profile_risks.limits_off(findings, runtime.limits, function(key)
    return lines.place(app, path .. "." .. key)
  end)
end

---@param url string
---@return boolean
local function crosses_network_in_clear(url)
  local authority = url:lower():match("^http://([^/?#]*)")
  local host = authority and authority:gsub("^.*@", ""):gsub(":%d*$", "")
  return host ~= nil and host ~= "localhost" and host ~= "[::1]" and not host:find("^127%.[%d.]+$")
end

--- Anywhere in a tool's entry.
---@param findings checking.Findings
---@param app app.App
---@param path string
---@param value any
local function check_secret_names(findings, app, path, value)
  for key, item in pairs(type(value) == "table" and value or {}) do
    check_secret_names(findings, app, path .. "." .. key, item)
  end
  for name in (type(value) == "string" and value or ""):gmatch("{secret:([^}]*)}") do
    if not app.descriptor.secrets[name] then
      local hint = next(app.descriptor.secrets) and suggest.hint(name, app.descriptor.secrets)
      findings:error(
        lines.place(app, path),
        "there is no secret '%s'; %s",
        name,
        hint or "add it under config.secrets"
      )
    end
  end
end

---@param findings checking.Findings
---@param app app.App
---@param path string
---@param entry app.ToolEntry
local function check_entry(findings, app, path, entry)
  local place = lines.place(app, path)
  check_secret_names(findings, app, path, { env = entry.env, headers = entry.headers, config = entry.config })
  if entry.kind == "mcp" and not entry.allowed then
    findings:warn(place, "every tool that this server has, or adds later, is allowed; list them in 'allowed'")
  end
  if entry.url and entry.headers and crosses_network_in_clear(entry.url) then
    findings:warn(
      lines.place(app, path .. ".url"),
      "the headers would cross the network in the clear; use https"
    )
  end
  for namespace, settings in pairs(entry.namespaces or {}) do
    local at = lines.place(app, path .. ".namespaces." .. namespace)
    if not settings.allowed[1] then
      findings:warn(at, "'%s' allows nothing; list its operations in 'allowed'", namespace)
    elseif not (app.descriptor.services or {})[namespace] and not app.descriptor.data_bus then
      findings:error(
        at,
        "nothing provides '%s'; add it under config.services, or add a config.data_bus",
        namespace
      )
    end
  end
end

--- For an agent's tools, once they are loaded.
---@param findings checking.Findings
---@param app app.App
---@param agent string
---@param tools dry_run.Tool[]
function M.tools(findings, app, agent, tools)
  local budget, has_cost = app.descriptor.agents[agent].budget or {}, false
  for _, tool in ipairs(tools) do
    has_cost = has_cost or tool.cost > 0
    for _, name in ipairs(tool.params) do
      local message = "a program chooses the '%s' of %s, and so can act as anyone; add bind: {%s: %s}"
      findings:warn(
        IDENTITY_PARAMS[name] and tool.rule_at,
        message,
        name,
        tool.id,
        name,
        IDENTITY_PARAMS[name]
      )
    end
  end
  for _, entry in ipairs(app.descriptor.agents[agent].tools) do
    has_cost = has_cost or entry.is_unchecked == true
  end
  if (budget.max_cost or (budget.per_user_daily or {}).max_cost) and not has_cost then
    local place = lines.place(app, "config.agents." .. agent .. ".budget.max_cost")
    findings:warn(
      place,
      "no tool has a cost, so max_cost never stops a call; give them one, or use max_calls"
    )
  end
end

---@param findings checking.Findings
---@param app app.App
function M.all(findings, app)
  check_runtime(findings, app, "config.execution.runtime", app.descriptor.runtime)
  for name, agent in pairs(app.descriptor.agents) do
    check_runtime(findings, app, "config.agents." .. name .. ".runtime", agent.runtime)
    for index, entry in ipairs(agent.tools) do
      check_entry(findings, app, "config.agents." .. name .. ".tools." .. index, entry)
    end
  end
  for name, secret in pairs(app.descriptor.secrets) do
    local status = secret.file
      and uv.fs_stat(secret.file:find("^/") and secret.file or app.directory .. "/" .. secret.file)
    if status and bit.band(status.mode, READABLE_BY_OTHERS) ~= 0 then
      findings:warn(
        lines.place(app, "config.secrets." .. name),
        "every user can read %s; chmod it to 600",
        secret.file
      )
    end
  end
end

return M
