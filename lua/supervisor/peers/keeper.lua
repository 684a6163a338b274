--- Keeps one connection to a peer, and makes another when it has ended. No call is ever sent again.
local errors = require("base.errors")
local task = require("base.task")

local M = {}

---@param connect fun(): rpc.Connection raises a failure if it cannot
---@return fun(): rpc.Connection?, errors.Error? current for tasks; those that come together share a try
function M.new(connect)
  local attempt
  return function()
    local earlier = attempt and attempt.values
    if not attempt or earlier and (not earlier[1] or earlier[1].ended or earlier[1].is_ending) then
      local mine = task.future()
      attempt = mine
      mine:resolve(errors.catch(connect))
      return mine:wait()
    end
    return attempt:wait()
  end
end

return M
