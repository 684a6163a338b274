--- Holds a session's uppers on disk to their size. Nothing there can refuse a write, so they are measured.
local limits = require("policy.limits")
local task = require("host.task")
local uv = require("luv")

local M = {}

local SHORTEST_WAIT_S, LONGEST_IDLE_WAIT_S = 0.1, 2
--- Measuring a large tree takes at most about a fifth of a core.
local REST_PER_WORK = 4

--- Runs in a task until the session ends, or ends it.
---@param session session.Session
---@param worker backend.Worker in the session's uppers
---@param max_bytes number
function M.watch(session, worker, max_bytes)
  local last_bytes, wait_s = nil, SHORTEST_WAIT_S
  while not session.dead_reason do
    local began = uv.hrtime()
    local size = worker:send({ type = "measure" }):wait()
    if size.type == "failed" then
      session:stop("its upper cannot be measured: " .. size.text)
    elseif tonumber(size.bytes) > max_bytes then
      session:stop("its upper grew past " .. limits.format_size(max_bytes) .. " (persist.max_size_bytes)")
    else
      local is_quiet = size.bytes == last_bytes and not session.busy
      wait_s = is_quiet and math.min(2 * wait_s, LONGEST_IDLE_WAIT_S) or SHORTEST_WAIT_S
      last_bytes = size.bytes
      task.await(task.after, (uv.hrtime() - began) / 1e9 * REST_PER_WORK)
      session:wait_for_activity(wait_s)
    end
  end
  worker:close()
end

return M
