--- An execution while it runs: its output as events, and what it has done so far.
local json = require("base.json")

local M = {}

--- A character's first bytes wait for the rest, so that no piece of text ends in half of one.
---@param bytes string
---@return string whole, string unfinished
local function split_unfinished(bytes)
  local last = bytes:sub(-3)
  local unfinished = last:match("[\194-\244]$")
    or last:match("[\224-\244][\128-\191]$")
    or last:match("[\240-\244][\128-\191][\128-\191]$")
    or ""
  return bytes:sub(1, #bytes - #unfinished), unfinished
end

--- Reports a started program's output from here on. Returns a function to call once it has ended.
---@param sandbox sandbox.Sandbox
---@param scope scope.Scope
---@return fun()
function M.report_output(sandbox, scope)
  local held = { stdout = "", stderr = "" }
  local function report(stream, bytes)
    if bytes ~= "" then
      scope:announce({ type = stream, text = json.repair(bytes) })
    end
  end
  sandbox:tap_output(function(stream, bytes)
    bytes, held[stream] = split_unfinished(held[stream] .. bytes)
    report(stream, bytes)
  end)
  return function()
    report("stdout", held.stdout)
    report("stderr", held.stderr)
  end
end

--- CPU time and memory are as the monitor last saw them.
---@param execution execution.Execution
---@return native.Outcome?
function M.progress(execution)
  if execution.outcome then
    return execution.outcome.started and execution.outcome or nil
  end
  return execution:is_running() and execution.sandbox:progress() or nil
end

---@param execution execution.Execution
---@return table<string, number>
function M.usage(execution)
  local progress = M.progress(execution) or { wall_us = 0, cpu_us = 0, peak_memory_bytes = 0 }
  return {
    wall_ms = progress.wall_us / 1000,
    cpu_ms = progress.cpu_us / 1000,
    peak_memory_bytes = progress.peak_memory_bytes,
  }
end

return M
