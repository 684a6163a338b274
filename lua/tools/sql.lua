--- Read-only SQL over the SQLite file that `config.database` names in the app's storage.
local M = {}

local DEFAULT_MAX_ROWS = 1000

---@param ctx tools.Context
---@param sql string
---@param params any[]?
---@return tools.Rows? rows, string? message
local function query(ctx, sql, params)
  if type(ctx.config.database) ~= "string" then
    return nil, "'config.database' in app.yaml must name a SQLite file in the app's storage"
  end
  return ctx.storage.query(ctx.config.database, sql, params, ctx.config.max_rows or DEFAULT_MAX_ROWS)
end

M.query = {
  description = "Run one SELECT in SQLite. Returns {columns, rows, truncated}.",
  params = {
    sql = { type = "string", required = true, max = 100000 },
    params = { type = "array", description = "A value for each ? in the statement." },
  },
  run = function(ctx, params)
    return query(ctx, params.sql, params.params)
  end,
}

M.schema = {
  description = "The CREATE statement of each table and view, by name.",
  run = function(ctx)
    local found, message = query(ctx, "SELECT name, sql FROM sqlite_schema WHERE type IN ('table', 'view')")
    local statements = {}
    for _, row in ipairs(found and found.rows or {}) do
      statements[row[1]] = row[2]
    end
    return found and statements, message
  end,
}

return M
