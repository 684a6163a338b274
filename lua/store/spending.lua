--- What each user has spent through an agent on a day (UTC).
local errors = require("base.errors")
local owners = require("store.owner")

local M = {}

---@class store.Spent: policy.Spent
---@field day string

---@param database store.Database
---@param owner store.Owner
---@param agent string
---@param day string? in place of today
---@return store.Spent
function M.today(database, owner, agent, day)
  day = day or os.date("!%Y-%m-%d") --[[@as string]]
  local sql = "SELECT calls, cost FROM spending WHERE " .. owners.MATCHES .. " AND agent = ?5 AND day = ?6"
  local row = errors.check("store_failed", database:query(owners.statement(owner, sql, agent, day)))[1]
  return { day = day, calls = row and row[1] or 0, cost = row and row[2] or 0 }
end

--- Adds to it. It fails its transaction as "unchanged" if another process has spent since `seen` was read,
--- so policy decides on exact figures without a lock being held while it does.
---@param owner store.Owner
---@param agent string
---@param seen store.Spent
---@param cost number
---@param calls integer? default: one
---@return native.Statement
function M.charge(owner, agent, seen, cost, calls)
  local sql = [[INSERT INTO spending VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?10, ?7)
    ON CONFLICT DO UPDATE SET calls = calls + ?10, cost = cost + ?7 WHERE calls = ?8 AND cost = ?9]]
  local statement = owners.statement(owner, sql, agent, seen.day, cost, seen.calls, seen.cost, calls or 1)
  statement.must_change = true
  return statement
end

--- Adds to a day whatever it holds. The amounts may be negative.
---@param owner store.Owner
---@param agent string
---@param day string
---@param calls integer
---@param cost number
---@return native.Statement
function M.adjust(owner, agent, day, calls, cost)
  local sql = [[INSERT INTO spending VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8)
    ON CONFLICT DO UPDATE SET calls = calls + ?7, cost = max(cost + ?8, 0)]]
  return owners.statement(owner, sql, agent, day, calls, cost)
end

return M
