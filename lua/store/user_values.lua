--- Each user's own keys and values, behind `ctx.kv`.
local json = require("base.json")
local owners = require("store.owner")

local M = {}

local MAX_KEYS, MAX_TOTAL_BYTES = 10000, 64 * 1024 * 1024
local MINE = " FROM user_values WHERE " .. owners.MATCHES

---@param database store.Database
---@param owner store.Owner
---@param key string
---@return string|false|nil text false if there is none
---@return string? message
function M.get(database, owner, key)
  local rows, message =
    database:query(owners.statement(owner, "SELECT value" .. MINE .. " AND key = ?5", key))
  return rows and (rows[1] ~= nil and rows[1][1]), message
end

---@param database store.Database
---@param owner store.Owner
---@param key string
---@param text string
---@return true? stored, string? message
function M.set(database, owner, key, text)
  local sql = "INSERT OR REPLACE INTO user_values SELECT ?1, ?2, ?3, ?4, ?5, ?6, ?7 WHERE"
    .. " (SELECT count(*) < ?8 AND total(bytes) + ?6 <= ?9"
    .. MINE
    .. " AND key != ?5)"
  local statement = owners.statement(owner, sql, key, #text, text, MAX_KEYS, MAX_TOTAL_BYTES)
  statement.must_change = true
  local results, message, code = database:transaction({ statement }, true)
  return results and true, code == "unchanged" and "a user can keep 10,000 keys and 64 MiB" or message
end

---@param database store.Database
---@param owner store.Owner
---@param key string
---@return boolean? existed, string? message
function M.delete(database, owner, key)
  local statement = owners.statement(owner, "DELETE" .. MINE .. " AND key = ?5", key)
  local results, message = database:transaction({ statement }, true)
  return results and results[1].changes > 0, message
end

---@param database store.Database
---@param owner store.Owner
---@param prefix string
---@return string[]? keys, string? message
function M.list(database, owner, prefix)
  local sql = "SELECT key" .. MINE .. " AND substr(key, 1, length(?5)) = ?5 ORDER BY key"
  local rows, message = database:query(owners.statement(owner, sql, prefix))
  local keys = json.array()
  for index, row in ipairs(rows or {}) do
    keys[index] = row[1]
  end
  return rows and keys, message
end

return M
