--- Whose grants, spending and values a row holds. A user's name means something only within its app, tenant
--- and project.
local M = {}

---@class store.Owner
---@field app string
---@field tenant string?
---@field project string?
---@field user string?

--- For SQL made with `statement`.
M.MATCHES = "app = ?1 AND tenant = ?2 AND project = ?3 AND user = ?4"

--- The owner is the parameters ?1 to ?4, and the others follow.
---@param owner store.Owner
---@param sql string
---@param ... any
---@return native.Statement
function M.statement(owner, sql, ...)
  return { sql, owner.app, owner.tenant or "", owner.project or "", owner.user or "", ... }
end

return M
