--- What `sandbox.errand` starts. It waits for the end of its standard input.
local fs = require("base.fs")
local json = require("base.json")
local task = require("base.task")
local uv = require("luv")

local M = {}

local MAX_ORDER_BYTES = 1024 * 1024

---@return integer status
function M.main()
  local order = json.decode(fs.read("-", MAX_ORDER_BYTES) or "")
  if not order then
    return 1
  end
  task.start(require("sandbox.errand").sweep, order.place, order.name)
  uv.run()
  return 0
end

return M
