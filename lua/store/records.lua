--- The audit's records as statements. Each may be applied twice, and a beginning after its end.
local json = require("base.json")
local or_null = require("store.database").or_null

local M = {}

local EXECUTION = [[INSERT INTO executions VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)
  ON CONFLICT DO UPDATE SET at_ms = min(at_ms, excluded.at_ms), mode = coalesce(excluded.mode, mode),
    status = coalesce(excluded.status, status), code = coalesce(excluded.code, code),
    wall_ms = coalesce(excluded.wall_ms, wall_ms), tool_calls = coalesce(excluded.tool_calls, tool_calls),
    tool_cost = coalesce(excluded.tool_cost, tool_cost),
    rule = coalesce(excluded.rule, rule), rule_at = coalesce(excluded.rule_at, rule_at)]]
-- stylua: ignore
local EXECUTION_FIELDS = {
  "execution_id", "at_ms", "app", "agent", "tenant", "project", "user", "accounting", "mode", "status",
  "code", "wall_ms", "tool_calls", "tool_cost", "rule", "rule_at",
}

local CALL = [[INSERT INTO calls VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE
  SET outcome = excluded.outcome, code = excluded.code, duration_ms = excluded.duration_ms
  WHERE excluded.outcome = 'refused']]
local CALL_END = "UPDATE calls SET outcome = ?, code = ?, duration_ms = ? WHERE call_id = ?"

---@param value any
---@return any
local function json_or_null(value)
  return or_null(value and json.encode(value, { repair = true, max_depth = 100 }))
end

---@param record table
---@return native.Statement
function M.execution(record)
  local statement = { EXECUTION }
  for index, field in ipairs(EXECUTION_FIELDS) do
    statement[index + 1] = field == "accounting" and json_or_null(record[field]) or or_null(record[field])
  end
  return statement
end

---@param execution_id string
---@param record table a line of tool_calls.jsonl
---@return native.Statement
function M.call(execution_id, record)
  local code, duration_ms = or_null(record.code), or_null(record.duration_ms)
  if record.event == "end" then
    return { CALL_END, record.code and "failed" or "ok", code, duration_ms, record.call_id }
  end
  -- stylua: ignore
  return {
    CALL, record.call_id, execution_id, record.at_ms, or_null(record.tool_id),
    record.event == "refusal" and "refused" or "unknown", code, record.cost or 0, duration_ms,
    or_null(record.reason), json_or_null(record.params), or_null(record.rule), or_null(record.rule_at),
  }
end

return M
