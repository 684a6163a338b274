--- Read-only SQL over the SQLite file that `config.database` names in the app's storage.
local M = {}

local DEFAULT_MAX_ROWS, MAX_TABLES = 1000, 100000

---@param ctx tools.Context
---@param sql string
---@param params any[]?
---@param max_rows number?
---@return tools.Rows? rows, string? message
local function query(ctx, sql, params, max_rows)
  if type(ctx.config.database) ~= "string" then
    return nil, "'config.database' in app.yaml must name a SQLite file in the app's storage"
  elseif not (max_rows and max_rows >= 1) then
    return nil, "'config.max_rows' in app.yaml must be a number above zero"
  end
  return ctx.storage.query(ctx.config.database, sql, params, max_rows)
end

M.query = {
  description = "Run one SELECT in SQLite. Returns {columns, rows, truncated}.",
  params = {
    sql = { type = "string", required = true, max = 100000 },
    params = { type = "array", description = "A value for each ? in the statement." },
  },
  run = function(ctx, params)
    return query(ctx, params.sql, params.params, tonumber(ctx.config.max_rows or DEFAULT_MAX_ROWS))
  end,
}

M.schema = {
  description = "The CREATE statement of each table and view, by name.",
  run = function(ctx)
    local sql = "SELECT name, sql FROM sqlite_schema WHERE type IN ('table', 'view')"
    local found, message = query(ctx, sql, nil, MAX_TABLES)
    local statements = {}
    for _, row in ipairs(found and found.rows or {}) do
      statements[row[1]] = row[2]
    end
    return found and statements, message
  end,
}

return M
