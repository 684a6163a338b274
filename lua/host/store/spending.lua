--- What each user has spent through an agent on a day (UTC).
local failure = require("host.failure")
local owners = require("host.store.owner")

local M = {}

---@class store.Spent: policy.Spent
---@field day string

---@param database store.Database
---@param owner store.Owner
---@param agent string
---@return store.Spent
function M.today(database, owner, agent)
  local day = os.date("!%Y-%m-%d") --[[@as string]]
  local sql = "SELECT calls, cost FROM spending WHERE " .. owners.MATCHES .. " AND agent = ?5 AND day = ?6"
  local row = failure.check("store_failed", database:query(owners.statement(owner, sql, agent, day)))[1]
  return { day = day, calls = row and row[1] or 0, cost = row and row[2] or 0 }
end

--- Adds one call. It fails its transaction as "unchanged" if another process has spent since `seen` was read,
--- so policy decides on exact figures without a lock being held while it does.
---@param owner store.Owner
---@param agent string
---@param seen store.Spent
---@param cost number
---@return native.Statement
function M.charge(owner, agent, seen, cost)
  local sql = [[INSERT INTO spending VALUES (?1, ?2, ?3, ?4, ?5, ?6, 1, ?7)
    ON CONFLICT DO UPDATE SET calls = calls + 1, cost = cost + ?7 WHERE calls = ?8]]
  local statement = owners.statement(owner, sql, agent, seen.day, cost, seen.calls)
  statement.must_change = true
  return statement
end

return M
