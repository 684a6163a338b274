---@meta airlock

-- For editors only. `airlock init --editor` writes this folder again.

--- In tools.
---@type table<string, any>
json = {}

--- In specs: busted's assertions, and Airlock's two.
---@class specs.Assert
---@field allowed fun(result: specs.Result|explain.Answer)
---@field denied fun(result: specs.Result|explain.Answer, code_or_rule: string?)
---@field [string] any
---@overload fun(value: any, ...: any): any
assert = {}

---@alias specs.Block fun(name: string, body: fun())
---@type specs.Block, specs.Block, specs.Block
describe, it, pending = nil, nil, nil
---@alias specs.Hook fun(body: fun())
---@type specs.Hook, specs.Hook, specs.Hook, specs.Hook, specs.Hook
before_each, after_each, setup, teardown, finally = nil, nil, nil, nil, nil

local airlock = {}

--- The app under test, with an empty store.
---@param options specs.Options?
---@return specs.App
function airlock.app(options) end

return airlock
