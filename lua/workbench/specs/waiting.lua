--- Specs are plain sequences that busted calls, so they turn the loop themselves.
local errors = require("base.errors")
local task = require("base.task")
local uv = require("luv")

local M = {}

--- Runs `body` as a task, and returns its value. A failure is raised as text, which busted can show.
---@param body function
---@param ... any
---@return any
function M.result_of(body, ...)
  local ended = task.future()
  task.start(function(...)
    ended:resolve(errors.catch(body, ...))
  end, ...)
  while not ended.values do
    uv.run("once")
  end
  local value, problem = ended:wait()
  if problem then
    error(problem.message, 0)
  end
  return value
end

return M
