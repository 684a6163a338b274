---@meta

--- What a tool module returns under each name. docs/tools.md has the details.
---@class tools.Definition
---@field description string?
---@field params table<string, tools.Param>?
---@field grants string[]? what the user must have agreed to
---@field cost number?
---@field timeout_s number? default 30
---@field run fun(ctx: tools.Context, params: table): any, any

---@class tools.Param
---@field type "string"|"integer"|"number"|"boolean"|"array"|"object"|"bytes"|"any"
---@field required boolean?
---@field default any
---@field description string?
---@field min number? of a number's value, or of a length
---@field max number?
---@field enum (string|number|boolean)[]?
---@field items string? the type of an array's items

---@class tools.Crypto
---@field sha256 fun(data: string): string
---@field hmac_sha256 fun(key: string, data: string): string

---@class tools.Context
---@field identity execution.Identity who is asking; never a parameter
---@field app_call table<string, any>
---@field call_id string
---@field config table<string, any>
---@field crypto tools.Crypto
---@field secret fun(name: string): string
---@field sleep fun(seconds: number)
---@field log fun(text: any)
