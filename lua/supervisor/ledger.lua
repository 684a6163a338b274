--- Admits the calls that need the store: those with grants or a cost, and all under a daily budget. Such a
--- call is charged and on record, in one transaction, before it runs. Requiring this loads SQLite.
local errors = require("base.errors")
local grants = require("store.grants")
local json = require("base.json")
local pipeline = require("supervisor.pipeline")
local records = require("store.records")
local schema = require("store.schema")
local semaphore = require("base.semaphore")
local spending = require("store.spending")

local M = {}

--- One admission at a time, so that this process never races itself for a budget.
local admissions, opening = semaphore.new(1), semaphore.new(1)

local ENDED = { code = "cancelled", message = "the execution ended before the call could run" }

---@param app supervisor.App
---@return store.Database
function M.database(app)
  return app.database
    or opening:take(function()
      app.database = app.database or errors.check("store_failed", schema.open(app.store_directory))
      return app.database
    end)
end

---@param execution supervisor.Execution
---@param call supervisor.Call
---@param today store.Spent?
---@return native.Statement[]
local function statements_for(execution, call, today)
  local beginning = json.decode(execution.journal:beginning(call), { max_depth = 100 })
  return {
    records.row(execution.audit_record),
    records.call(execution.id, beginning),
    today and spending.charge(execution.owner, execution.agent, today, call.tool.cost),
  }
end

---@param execution supervisor.Execution
---@param call supervisor.Call
---@param database store.Database
---@return policy.Denial?
local function charge(execution, call, database)
  local today = execution.budget.per_user_daily
    and spending.today(database, execution.owner, execution.agent, execution.budget.day)
  local denial = pipeline.reserve(execution, call, today)
  if denial then
    return denial
  end
  local done, message, code =
    database:transaction(statements_for(execution, call, today), call.tool.is_guarded)
  if done then
    return nil
  end
  pipeline.refund(execution, call)
  if code == "unchanged" then
    return charge(execution, call, database)
  end
  return pipeline.unrecorded(message --[[@as string]])
end

---@param execution supervisor.Execution
---@param call supervisor.Call
---@return policy.Denial?
local function admit(execution, call)
  if execution.is_closing then
    return ENDED
  end
  local database, granted, accounts = M.database(execution.app), nil, nil
  if #call.tool.grants > 0 or call.tool.account then
    granted, accounts = grants.held(database, execution.owner, execution.agent)
  end
  return pipeline.check_grants(execution, call, granted, accounts)
    or charge(execution, call, database)
    or execution.is_closing and ENDED
    or pipeline.record_beginning(execution, call)
end

--- Call it in a task. A store that cannot be read denies.
---@param execution supervisor.Execution
---@param call supervisor.Call
---@return policy.Denial?
function M.admit(execution, call)
  local denial, problem = errors.catch(admissions.take, admissions, admit, execution, call)
  return problem and { code = "policy_error", message = "the store failed: " .. problem.message } or denial
end

return M
