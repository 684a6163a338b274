--- What init is told to run: the arguments and the environment.
local accounts = require("sandbox.accounts")
local json = require("base.json")
local layout = require("host.execution.layout")
local plans = require("sandbox.plan")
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

--- Variables that only a job can fill in. No profile can set them.
local OF_THE_JOB = {
  FILES_DIR = true,
  EXECUTION_ID = true,
  AIRLOCK_CONTRACT = true,
  AIRLOCK_TOOL_ALIASES = true,
  AIRLOCK_BRIDGE_SOCKET = true,
  AIRLOCK_BRIDGE_TOKEN = true,
  AIRLOCK_REPORT_FD = true,
}

--- Those that every execution with this decision has.
---@param decision script.Decision
---@param places execution.Places? by default those of a native sandbox
---@return string[]
function M.common_variables(decision, places)
  places = places or provision.places()
  local chosen, guest_bin, variables = decision.environment, places.guest .. plans.GUEST_BIN, {}
  local own = {
    HOME = places.home,
    TMPDIR = places.tmp,
    USER = accounts.USER,
    LOGNAME = accounts.USER,
    PATH = chosen.PATH and chosen.PATH .. ":" .. guest_bin or guest_bin,
    PYTHONPATH = search_path(places.guest .. plans.GUEST_PYTHON_PATH, chosen.PYTHONPATH),
    WORKDIR = places.space .. layout.WORK,
    OUTPUT_DIR = places.space .. layout.OUT,
  }
  for name, value in pairs(own) do
    variables[#variables + 1] = name .. "=" .. value
  end
  for name, value in pairs(chosen) do
    variables[#variables + 1] = not own[name] and not OF_THE_JOB[name] and name .. "=" .. value or nil
  end
  table.sort(variables)
  return variables
end

---@param variables string[]
---@param execution execution.Execution
---@param places execution.Places
local function add_job_variables(variables, execution, places)
  local aliases, token = {}, execution.tools and execution.tools.token
  for index, entry in ipairs(execution.agent.tools) do
    aliases[index] = entry.alias
  end
  table.insert(variables, "FILES_DIR=" .. places.space .. layout.OUT .. "/" .. execution.files_folder)
  table.insert(variables, "EXECUTION_ID=" .. execution.id)
  table.insert(variables, "AIRLOCK_CONTRACT=" .. json.encode(execution.request.contract))
  table.insert(variables, "AIRLOCK_TOOL_ALIASES=" .. table.concat(aliases, ","))
  variables[#variables + 1] = token and "AIRLOCK_BRIDGE_SOCKET=" .. places.bridge
  variables[#variables + 1] = token and "AIRLOCK_BRIDGE_TOKEN=" .. token
  variables[#variables + 1] = execution.request.program and "AIRLOCK_REPORT_FD=3"
end

---@param execution execution.Execution
---@return table message see src/init/init.h
function M.of(execution)
  local sandbox, decision = execution.sandbox, execution.decision
  local places, cargo = provision.places(sandbox), sandbox.cargo
  local variables = sandbox.is_warm and {} or M.common_variables(decision, places)
  local work = places.space .. layout.WORK
  add_job_variables(variables, execution, places)
  return {
    type = "run",
    argument = execution.request.argv or { decision.profile.python, work .. "/main.py" },
    variable = variables,
    directory = work,
    folder = cargo and cargo.folders,
    file = cargo and cargo.files,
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
