--- What init is told to run: the arguments and the environment.
local accounts = require("host.backend.accounts")
local json = require("host.json")
local layout = require("host.execution.layout")
local plans = require("host.backend.plan")
local provision = require("host.execution.provision")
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
---@param places execution.Places
---@return table<string, string?>
local function own_variables(execution, places)
  local chosen, aliases = execution.decision.environment, {}
  for index, entry in ipairs(execution.agent.tools) do
    aliases[index] = entry.alias
  end
  local guest_bin, token = places.guest .. plans.GUEST_BIN, execution.tools and execution.tools.token
  return {
    HOME = places.home,
    TMPDIR = places.tmp,
    USER = accounts.USER,
    LOGNAME = accounts.USER,
    PATH = chosen.PATH and chosen.PATH .. ":" .. guest_bin or guest_bin,
    PYTHONPATH = search_path(places.guest .. plans.GUEST_PYTHON_PATH, chosen.PYTHONPATH),
    WORKDIR = places.space .. layout.WORK,
    OUTPUT_DIR = places.space .. layout.OUT,
    FILES_DIR = places.space .. layout.OUT .. "/" .. execution.files_folder,
    EXECUTION_ID = execution.id,
    AIRLOCK_CONTRACT = json.encode(execution.request.contract),
    AIRLOCK_TOOL_ALIASES = table.concat(aliases, ","),
    AIRLOCK_BRIDGE_SOCKET = token and places.bridge,
    AIRLOCK_BRIDGE_TOKEN = token,
    AIRLOCK_REPORT_FD = execution.request.program and "3",
  }
end

---@param execution execution.Execution
---@return table message see src/init/init.h
function M.of(execution)
  local own, variables = own_variables(execution, provision.places(execution.sandbox)), {}
  for name, value in pairs(own) do
    variables[#variables + 1] = name .. "=" .. value
  end
  for name, value in pairs(execution.decision.environment) do
    variables[#variables + 1] = not own[name] and name .. "=" .. value or nil
  end
  table.sort(variables)
  return {
    type = "run",
    argument = execution.request.argv or { execution.decision.profile.python, own.WORKDIR .. "/main.py" },
    variable = variables,
    directory = own.WORKDIR,
  }
end

--- What a command would get under this decision, for `airlock explain`.
---@param decision script.Decision
---@return table<string, string>
function M.sample_environment(decision)
  local sample =
    { id = "ID", decision = decision, sandbox = {}, agent = { tools = {} }, files_folder = "files" }
  sample.request = { argv = {}, contract = {} }
  local environment = {}
  for _, variable in
    ipairs(M.of(sample --[[@as execution.Execution]]).variable)
  do
    environment[variable:match("^[^=]*")] = variable:match("=(.*)")
  end
  return environment
end

return M
