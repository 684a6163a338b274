--- What init is told to run: the arguments and the environment.
local accounts = require("host.backend.accounts")
local json = require("host.json")
local layout = require("host.execution.layout")
local plans = require("host.backend.plan")
local uv = require("luv")

local M = {}

--- The caller's variables that a policy may choose from. No policy can pass on Airlock's own, or a secret,
--- not even under another name.
---@param app { secrets: table<string, string> }
---@return table<string, string>
function M.caller_environment(app)
  local environment = uv.os_environ()
  for name, value in pairs(environment) do
    local is_private = name:find("^AIRLOCK_") ~= nil
    for _, secret in pairs(app.secrets) do
      is_private = is_private or value:find(secret, 1, true) ~= nil
    end
    if is_private then
      environment[name] = nil
    end
  end
  return environment
end

---@param first string
---@param rest string?
---@return string
local function search_path(first, rest)
  return rest and first .. ":" .. rest or first
end

---@param execution execution.Execution
---@return table<string, string?>
local function own_variables(execution)
  local chosen, aliases = execution.decision.environment, {}
  for index, entry in ipairs(execution.agent.tools) do
    aliases[index] = entry.alias
  end
  return {
    HOME = accounts.HOME,
    USER = accounts.USER,
    LOGNAME = accounts.USER,
    PATH = chosen.PATH and chosen.PATH .. ":" .. plans.GUEST_BIN or plans.GUEST_BIN,
    PYTHONPATH = search_path(plans.GUEST_PYTHON_PATH, chosen.PYTHONPATH),
    WORKDIR = layout.WORK,
    OUTPUT_DIR = layout.OUT,
    FILES_DIR = layout.OUT .. "/" .. execution.files_folder,
    EXECUTION_ID = execution.id,
    AIRLOCK_CONTRACT = json.encode(execution.request.contract),
    AIRLOCK_TOOL_ALIASES = table.concat(aliases, ","),
    AIRLOCK_BRIDGE_SOCKET = execution.token and layout.BRIDGE,
    AIRLOCK_BRIDGE_TOKEN = execution.token,
    AIRLOCK_REPORT_FD = execution.request.program and "3",
  }
end

---@param execution execution.Execution
---@return table message see src/init/init.h
function M.of(execution)
  local own, variables = own_variables(execution), {}
  for name, value in pairs(own) do
    variables[#variables + 1] = name .. "=" .. value
  end
  for name, value in pairs(execution.decision.environment) do
    variables[#variables + 1] = not own[name] and name .. "=" .. value or nil
  end
  table.sort(variables)
  return {
    type = "run",
    argument = execution.request.argv or { execution.decision.profile.python, layout.WORK .. "/main.py" },
    variable = variables,
    directory = layout.WORK,
  }
end

return M
