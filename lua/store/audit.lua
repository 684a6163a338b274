--- Questions to the audit.
local clock = require("base.clock")
local databases = require("store.database")
local errors = require("base.errors")
local json = require("base.json")

local M = {}

---@class store.AuditFilter
---@field app string?
---@field agent string?
---@field tenant string?
---@field project string?
---@field user string?
---@field execution string?
---@field tool string? only for calls
---@field outcome string? only for calls
---@field code string?
---@field since_ms number?
---@field limit integer

local VIEWS = {
  executions = "SELECT it.* FROM executions it",
  calls = [[SELECT it.*, app, agent, tenant, project, user, accounting FROM calls it
    LEFT JOIN executions USING (execution_id)]],
}
local CONDITIONS = {
  app = "app = ?",
  agent = "agent = ?",
  tenant = "tenant = ?",
  project = "project = ?",
  user = "user = ?",
  execution = "it.execution_id = ?",
  tool = "tool_id = ?",
  outcome = "outcome = ?",
  code = "it.code = ?",
  since_ms = "it.at_ms >= ?",
}

---@param row table<string, any>
---@return table<string, any>
local function present(row)
  row.at, row.at_ms = clock.rfc3339(row.at_ms), nil
  for _, column in ipairs({ "accounting", "params" }) do
    if type(row[column]) == "string" then
      row[column] = json.decode(row[column], { max_depth = 100 })
    end
  end
  return row
end

--- The newest rows that match, oldest first.
---@param database store.Database
---@param view "executions"|"calls"
---@param filter store.AuditFilter
---@return table<string, any>[]
function M.query(database, view, filter)
  local statement, conditions = { "" }, { "true" }
  for key, condition in pairs(CONDITIONS) do
    if filter[key] then
      table.insert(conditions, condition)
      table.insert(statement, filter[key])
    end
  end
  statement[1] = ("%s WHERE %s ORDER BY it.at_ms DESC, it.rowid DESC LIMIT ?"):format(
    VIEWS[view],
    table.concat(conditions, " AND ")
  )
  table.insert(statement, filter.limit)
  local rows, found = json.array(), databases.named(errors.check("store_failed", database:query(statement)))
  for index = #found, 1, -1 do
    table.insert(rows, present(found[index]))
  end
  return rows
end

--- Forgets executions that began before a time, with their calls, and the spending of the days before it.
---@param database store.Database
---@param before_ms number
---@return integer executions
function M.prune(database, before_ms)
  local old = "SELECT execution_id FROM executions WHERE at_ms < ?"
  local results = database:transaction({
    { "DELETE FROM calls WHERE execution_id IN (" .. old .. ")", before_ms },
    { "DELETE FROM executions WHERE at_ms < ?", before_ms },
    { "DELETE FROM spending WHERE day < ?", clock.rfc3339(before_ms):sub(1, 10) },
  })
  return errors.check("store_failed", results, "the audit could not be pruned")[2].changes
end

return M
