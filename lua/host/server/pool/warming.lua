--- Starts Python in a sandbox that has no job yet, and hears how that went.
local log = require("base.log")
local task = require("base.task")

local M = {}

local LONGEST_S = 120

---@class pool.Warmth
---@field problem string? why it is of no use
---@field import_paths string[]

---@param sandbox pool.Sandbox
---@param command table init's "warm", or "streams"
---@param recipe pool.Recipe
function M.begin(sandbox, command, recipe)
  local streams = { output_limit = recipe.decision.limits.max_output_bytes, with_report = recipe.is_python }
  sandbox:warm_up(command, streams)
end

---@param outcome native.Outcome
---@return string
function M.cause_of(outcome)
  return outcome.failure
    or outcome.stop_reason and "it was stopped: " .. outcome.stop_reason
    or "Python ended: " .. (outcome.stderr.head .. outcome.stderr.tail):sub(-300)
end

--- The lines that it reads are those of src/guest/airlock_warm/start.py.
---@param sandbox pool.Sandbox
---@param logs_failures boolean
---@return pool.Warmth
function M.await(sandbox, logs_failures)
  local cancel = task.after(LONGEST_S, function()
    sandbox:stop("not warm after " .. LONGEST_S .. " s")
  end)
  local report, warmth = sandbox.warm:wait(), { import_paths = {} }
  cancel()
  if not report then
    warmth.problem = M.cause_of(sandbox.ended:wait())
  end
  for kind, text in (report and report.text or ""):gmatch("(%a+) ([^\n]*)\n") do
    if kind == "path" then
      table.insert(warmth.import_paths, text)
    elseif kind == "obstacle" then
      warmth.problem = text
    elseif logs_failures then
      log.warn("preload_failed", { message = text })
    end
  end
  return warmth
end

return M
