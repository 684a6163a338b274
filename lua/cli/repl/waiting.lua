--- Blocking on the event loop, so that a command can be called from any Lua and Ctrl-C can end it.
local errors = require("base.errors")
local terminal = require("native.terminal")
local uv = require("luv")

local M = {}

local POLL_MS = 20

--- Runs the loop until `is_done`.
---@param is_done fun(): any
---@param begin fun()? is called first, and is as safe from Ctrl-C as the loop's callbacks are
function M.until_done(is_done, begin)
  terminal.hold_interrupt(true)
  local poll = assert(uv.new_timer())
  poll:start(POLL_MS, POLL_MS, function() end)
  if begin then
    begin()
  end
  while not is_done() and not terminal.is_interrupted() do
    uv.run("once")
  end
  poll:close()
  local was_done = is_done()
  terminal.hold_interrupt(false)
  if not was_done then
    errors.raise("unavailable", "interrupted")
  end
end

---@param seconds number
---@return fun(): boolean has_passed
function M.deadline(seconds)
  local ends_ns = uv.hrtime() + seconds * 1e9
  return function()
    return uv.hrtime() >= ends_ns
  end
end

return M
