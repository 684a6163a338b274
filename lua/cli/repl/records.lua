--- Executions as their evidence has them. The REPL runs as the owner, so it reads that itself, and also finds
--- those of `airlock run` and of earlier servers.
local evidence = require("host.scope.evidence")
local fs = require("base.fs")
local json = require("base.json")
local uv = require("luv")

local M = {}

local MAX_FILE_BYTES = 512 * 1024 * 1024
local DEEP = { max_depth = 250 }

---@param state string
---@param id string
---@param name string
---@return string? text
function M.read(state, id, name)
  return (fs.read(("%s/evidence/%s/%s"):format(state, evidence.folder_of(id), name), MAX_FILE_BYTES))
end

---@param state string
---@param id string
---@param name string
---@return table?
function M.read_json(state, id, name)
  return (json.decode(M.read(state, id, name) or "", DEEP))
end

--- Our own ids begin with the time, so only those that clients chose need a look at the folder.
---@param state string
---@return table<string, number> began_ms by id
function M.times(state)
  local times = {}
  for _, name in ipairs(fs.list(state .. "/evidence") or {}) do
    local high, low = name:match("^(%x+)%-(%x+)%-7%x+%-%x+%-%x+$")
    local status = not high and uv.fs_stat(("%s/evidence/%s/execution.json"):format(state, name))
    times[name:gsub("^id%-", "")] = high and tonumber(high, 16) * 65536 + tonumber(low, 16)
      or status and status.mtime.sec * 1000 + status.mtime.nsec / 1e6
      or nil
  end
  return times
end

--- In the shape of a server's summary.
---@param state string
---@param id string
---@return table
function M.summary(state, id)
  local asked, result = M.read_json(state, id, "execution.json") or {}, M.read_json(state, id, "result.json")
  return {
    execution_id = id,
    status = result and result.status or "unfinished",
    code = result and result.error ~= json.null and result.error.code or nil,
    app = asked.app,
    agent = asked.agent,
    user = asked.user,
    mode = result and result.mode,
    profile = asked.profile and asked.profile.name,
    created_at = asked.started_at,
    wall_ms = result and result.usage.wall_ms,
  }
end

--- Each call once, with how it ended. `outcome` is "ok", a code, or "unfinished".
---@param state string
---@param id string
---@return table[]
function M.calls(state, id)
  local calls, open = {}, {}
  for line in (M.read(state, id, "tool_calls.jsonl") or ""):gmatch("([^\n]+)\n") do
    local record = json.decode(line, { bytes = true, max_depth = 100 }) or {}
    local call = open[record.call_id or ""] or record
    if record.event == "begin" or record.event == "refusal" then
      calls[#calls + 1], call.denied = call, record.event == "refusal"
    end
    call.outcome = record.code or record.event == "begin" and "unfinished" or "ok"
    open[record.call_id or ""] = record.event == "begin" and call or nil
    call.duration_ms, call.event, call.code = record.duration_ms, nil, nil
  end
  return calls
end

return M
