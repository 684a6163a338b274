--- Reads the supervisor's record of an execution's tool calls, for the result.
local json = require("base.json")

local M = {}

local MAX_LISTED = 10000

---@class execution.ToolCall
---@field call_id string
---@field tool_id string|lightuserdata null if the request could not be read
---@field ok boolean
---@field code string|lightuserdata
---@field rule string? what decided a refusal by policy
---@field rule_at string? where that is written
---@field duration_ms number|lightuserdata

---@class execution.Calls
---@field listed execution.ToolCall[] the first 10,000, in the order in which they began
---@field count integer
---@field admitted integer those that were not refused
---@field cost number

---@return execution.Calls
function M.none()
  return { listed = json.array(), count = 0, admitted = 0, cost = 0 }
end

---@param call execution.ToolCall
---@param record table
local function conclude(call, record)
  call.ok, call.code, call.duration_ms = not record.code, record.code or json.null, record.duration_ms
  call.rule, call.rule_at = record.rule, record.rule_at
end

--- A call that began and never ended was running when its supervisor was killed.
---@param calls execution.Calls
---@param open table<string, execution.ToolCall>
---@param record table
local function add_record(calls, open, record)
  if record.event == "end" then
    if open[record.call_id] then
      conclude(open[record.call_id], record)
    end
    open[record.call_id] = nil
    return
  end
  calls.count, calls.cost = calls.count + 1, calls.cost + (record.cost or 0)
  calls.admitted = calls.admitted + (record.event == "begin" and 1 or 0)
  if calls.count > MAX_LISTED then
    return
  end
  local call = {
    call_id = record.call_id,
    tool_id = record.tool_id or json.null,
    ok = false,
    code = "outcome_unknown",
    duration_ms = json.null,
  }
  calls.listed[calls.count] = call
  if record.event == "refusal" then
    conclude(call, record)
  else
    open[call.call_id] = call
  end
end

---@param path string
---@return execution.Calls, string? problem if the record could not be read to its end
function M.read_path(path)
  local calls, open = M.none(), {}
  local _, problem = require("base.lines").each_batch(path, 0, function(lines)
    for _, line in ipairs(lines) do
      local record = json.decode(line, { max_depth = 100 })
      if type(record) == "table" and record.call_id then
        add_record(calls, open, record)
      end
    end
  end)
  return calls, problem
end

---@param records native.Fd
---@return execution.Calls, string? problem if the record could not be read to its end
function M.read(records)
  return M.read_path(records:path())
end

return M
