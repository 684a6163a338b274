--- The tools that a context turns off. It can only take away from what the descriptor allows.
local M = {}

---@param inventory supervisor.Inventory
---@param names string[] tool ids, in either spelling, and aliases
---@param set table<string, true>
---@return table<string, true> set
local function add_all(inventory, names, set)
  for _, name in ipairs(names) do
    set[inventory.tools[name] and inventory.tools[name].id or name] = true
  end
  return set
end

---@param inventory supervisor.Inventory
---@param context execution.Context
---@return table<string, true>
function M.disabled(inventory, context)
  local client = context.client_policy or {}
  local disabled =
    add_all(inventory, client.disabled_tools or {}, add_all(inventory, context.disabled_tools, {}))
  if client.allowed_tools then
    local kept = add_all(inventory, client.allowed_tools, {})
    for id in pairs(inventory.configured) do
      disabled[id] = disabled[id] or not (kept[id] or kept[id:match("^[^.]*")]) or nil
    end
  end
  return disabled
end

return M
