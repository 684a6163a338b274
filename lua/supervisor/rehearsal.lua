--- What `explain` and `check` ask of a supervisor. A call is taken through the pipeline's checks, but nothing
--- is run, charged or recorded.
local descriptor_lines = require("app.lines")
local errors = require("base.errors")
local executions = require("supervisor.execution")
local json = require("base.json")
local pipeline = require("supervisor.pipeline")
local places = require("supervisor.rule_places")

local M = {}

---@class rehearsal.Question
---@field agent string
---@field context_json string
---@field tool_id string
---@field params_json string? without it, the parameters are not checked

---@class rehearsal.Check
---@field rule string
---@field rule_at string?
---@field message string

---@class rehearsal.Verdict
---@field passed rehearsal.Check[]
---@field denial policy.Denial?
---@field details_json string? the denial's

local NOTHING_SPENT = { calls = 0, cost = 0 }
local ANY_TOKEN = {
  token_matches = function()
    return true
  end,
}

---@param execution supervisor.Execution
---@param call supervisor.Call
---@param params_json string?
---@return policy.Denial?
local function screen(execution, call, params_json)
  local tool = execution.inventory.tools[call.tool_id]
  -- Some tools are governed by their parameters, and have no answer without them.
  if tool and not params_json and not tool.screen then
    call.tool, call.tool_id, call.bound = tool, tool.id, {}
    return pipeline.permit(execution, call)
  end
  local tool_id = json.encode(call.tool_id, { repair = true })
  return pipeline.screen(
    execution,
    call,
    ('{"token":"","tool":%s,"params":%s}'):format(tool_id, params_json or "{}")
  )
end

---@param execution supervisor.Execution
---@param call supervisor.Call
---@return policy.Denial?
local function check_store(execution, call)
  local app, tool = execution.app, call.tool --[[@as supervisor.Tool]]
  local needs_grants, is_daily = tool.grants[1] or tool.account, execution.budget.per_user_daily
  local granted, accounts, today = needs_grants and {}, needs_grants and {}, is_daily and NOTHING_SPENT
  if app.store_directory and (needs_grants or is_daily) then
    local database = require("supervisor.ledger").database(app)
    if needs_grants then
      granted, accounts = require("store.grants").held(database, execution.owner, execution.agent)
    end
    today = is_daily and require("store.spending").today(database, execution.owner, execution.agent)
  end
  return pipeline.check_grants(execution, call, granted, accounts) or pipeline.reserve(execution, call, today)
end

---@param execution supervisor.Execution
---@param call supervisor.Call
---@return rehearsal.Check[]
local function passed_checks(execution, call)
  local app, passed = execution.app, {}
  local tool = call.tool --[[@as supervisor.Tool]]
  local function add(rule, place, message)
    passed[#passed + 1] = { rule = rule, rule_at = place, message = message }
  end
  if tool.entry.namespaces then
    local place = places.in_entry(execution, tool, "namespaces." .. call.bound.namespace .. ".allowed")
    add("namespaces", place, "the agent may use this operation; the provider will check its own grants")
  else
    local how = tool.entry.allowed and "the agent's list has it" or "the entry has no list, so it allows all"
    local is_listed = execution.inventory.configured[tool.id]
    add(
      "allowed",
      places.in_entry(execution, tool, "allowed"),
      is_listed and how or "the app's policy overrules it"
    )
  end
  for _, claim in ipairs(tool.grants) do
    add(
      "grants",
      places.of_requirement(execution, tool, "grants", claim),
      "the need for " .. claim .. " is met"
    )
  end
  if tool.account then
    local message = "the need for an account with " .. tool.account.provider .. " is met"
    add("account", places.of_requirement(execution, tool, "account"), message)
  end
  if next(execution.budget) then
    local place = descriptor_lines.place(app, "config.agents." .. execution.agent .. ".budget")
    add("budget", place, "it fits, as the first call of an execution")
  end
  for _, module in ipairs({ "allowlist", "services", "grants", "budget" }) do
    local file = "policy/" .. module .. ".lua"
    if app.policy.overrides[module] and (module ~= "services" or tool.entry.namespaces) then
      add(
        file,
        file .. ":" .. require("app.confined.layers").outline(app.sources[file]):line_of("check"),
        "it agrees"
      )
    end
  end
  return passed
end

--- Call it in a task, once the agent is loaded.
---@param app supervisor.App
---@param question rehearsal.Question
---@return rehearsal.Verdict
function M.judge(app, question)
  local execution = executions.unattached(app, question.agent, question.context_json)
  local call = pipeline.new_call("")
  execution.bridge, call.tool_id =
    ANY_TOKEN, --[[@as native.Bridge]]
    question.tool_id
  local denial = screen(execution, call, question.params_json) or check_store(execution, call)
  if not denial then
    return { passed = passed_checks(execution, call) }
  end
  local plain = { code = denial.code, message = denial.message, rule = denial.rule }
  if denial.rule then
    plain.rule_at = places.of_denial(execution, call, denial)
  elseif call.tool then
    local param = denial.details and denial.details.param
    plain.rule, plain.rule_at =
      "params", places.in_definition(execution, call.tool, "params." .. (param or ""))
  end
  return { passed = {}, denial = plain, details_json = denial.details and json.encode(denial.details) }
end

---@class rehearsal.Tool
---@field id string
---@field params string[] those that a program gives
---@field cost number
---@field rule_at string its entry

--- What `airlock check` looks at. Call it once the agent is loaded.
---@param app supervisor.App
---@param question {agent: string}
---@return rehearsal.Tool[]
function M.tools(app, question)
  local execution, tools =
    executions.unattached(app, question.agent, '{"request":{},"disabled_tools":[]}'), {}
  for id in pairs(execution.inventory.configured) do
    local tool = execution.inventory.tools[id]
    local place = places.in_entry(execution, tool, "")
    tools[#tools + 1] = { id = id, params = tool.param_names, cost = tool.cost, rule_at = place }
  end
  return tools
end

--- The plan alone, without loading any tool.
---@param app supervisor.App
---@param question {plan: script.PlanQuestion}
---@return script.Decision
function M.plan(app, question)
  return errors.check("bad_profile", app.policy:plan(question.plan))
end

---@param app supervisor.App
---@param question {plan: script.PlanQuestion}
---@return script.Inspection
function M.inspect(app, question)
  return app.policy:inspect(question.plan)
end

--- The functions that an override lacks, each as a fault. Every decision that needs one would fail.
---@param app supervisor.App
---@return string[]
function M.overrides(app)
  return app.policy:missing_functions()
end

--- Raises a failure if the service's module is unusable. Call it in a task.
---@param app supervisor.App
---@param question {namespace: string}
---@return string[] operations
function M.service(app, question)
  return require("supervisor.provider").load(app, question.namespace).operations
end

return M
