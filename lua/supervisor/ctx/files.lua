--- `ctx.files`: the running program's files, which only the host can reach.
local host = require("supervisor.host")
local json = require("base.json")
local reading = require("supervisor.ctx.reading")
local runner = require("supervisor.runner")

local M = {}

local MAX_WRITE_BYTES = 32 * 1024 * 1024

---@param execution supervisor.Execution
---@return tools.Files
function M.new(execution)
  local function ask(kind, name, data)
    local problem = reading.problem_with_name(name)
    if problem then
      return nil, problem
    end
    return runner.wait(function()
      local value, message, fds = host.ask(execution.id, kind, { name = name, data = data })
      if fds then
        return reading.read(fds[1], name)
      end
      return value, message
    end)
  end
  return {
    read = function(name)
      return ask("read", name)
    end,
    write = function(name, data)
      if type(data) ~= "string" or #data > MAX_WRITE_BYTES then
        error("files.write needs a string of at most 32 MiB", 2)
      end
      return ask("write", name, execution.app.scrub(data))
    end,
    pull = function(name)
      return ask("pull", name)
    end,
    references = function()
      return json.array({ unpack(execution.references) })
    end,
  }
end

return M
