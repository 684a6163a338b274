---@meta native.sqlite

--- The SQL, then its parameters. A value, there and in a row, is a string, a number, `json.null`,
--- `{blob = bytes}` or, beyond 2^53, `{integer = digits}`.
---@class native.Statement
---@field must_change boolean? fail as "unchanged" if no row changes
---@field max_rows integer?
---@field [integer] any

---@class native.Rows
---@field columns string[]
---@field changes integer
---@field truncated boolean
---@field [integer] any[]

---@alias native.BatchDone fun(results: native.Rows[]?, message: string?, code: "unchanged"|"locked"?)

--- See src/store/database.h. It takes one batch at a time.
---@class native.Database
---@field run fun(self: native.Database, statements: native.Statement[], done: native.BatchDone)
---@field close fun(self: native.Database)

local M = {}

--- The file is opened by the first batch.
---@param path string
---@param untrusted boolean? allow only bounded reading
---@return native.Database
function M.open(path, untrusted) end

return M
