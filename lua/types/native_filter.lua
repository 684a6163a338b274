---@meta native.filter

--- See src/sandbox/filter.h.
---@class native.FilterRule
---@field call string
---@field error string? an errno's name; in an allow list, none allows the call
---@field test "always"|"equals"|"above"|"has_bits"
---@field argument integer?
---@field value integer

local M = {}

---@param rules native.FilterRule[]
---@param newest_call integer
---@param is_allow_list boolean? whether a call that no rule matches raises SIGSYS
---@return string? program, string? message
function M.compile(rules, newest_call, is_allow_list) end

--- Negative for a call that only other architectures have.
---@param call string
---@return integer?
function M.number_of(call) end

---@param number integer
---@return string?
function M.name_of(number) end

return M
