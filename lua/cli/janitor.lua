--- What `sandbox.cleanup` starts. It waits for the end of its standard input.
local cleanup = require("sandbox.cleanup")
local fs = require("base.fs")
local json = require("base.json")
local task = require("base.task")
local uv = require("luv")

local M = {}

local MAX_REQUEST_BYTES = 1024 * 1024
local MODULES =
  { [cleanup.DOCKER] = "sandbox.docker.launcher", [cleanup.EXTERNAL] = "host.remote.external.backend" }

---@return integer status
function M.main()
  local request = json.decode(fs.read("-", MAX_REQUEST_BYTES) or "")
  if not request then
    return 1
  end
  task.start(cleanup.sweep, request.target, request.name, require(MODULES[request.target.kind]).remove)
  uv.run()
  return 0
end

return M
