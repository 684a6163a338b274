--- Where an app keeps delivered files, and finds hosted inputs. Each kind is a file in hosting/.
local M = {}

---@class execution.Hosting
---@field put fun(self: any, key: string, file: native.Fd, artifact: execution.Artifact): boolean?, string?
---@field open fun(self: any, key: string, max_bytes: number?, on_cancel: function): native.Fd?, string?

---@param app app.App whose descriptor has `hosting`
---@param store scope.Store
---@param earlier app.App? the same app before a reload
---@return execution.Hosting
function M.open(app, store, earlier)
  if app.descriptor.hosting.s3 then
    return require("host.execution.hosting.s3").open(app, store)
  end
  return require("host.execution.hosting.directory").open(app, earlier)
end

return M
