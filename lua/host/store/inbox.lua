--- What a run leaves for the audit without loading SQLite. `host.store.intake` takes it in later.
local clock = require("host.clock")
local fd = require("native.fd")
local fs = require("host.fs")
local json = require("host.json")
local uv = require("luv")

local M = {}

M.FORMAT = 1
local FILE_MODE = tonumber("600", 8)

--- One write to a file opened for appending, so that concurrent runs need no lock. The leading line break
--- ends a line that a full disk has torn.
---@param store native.Fd
---@param record table
---@return true? written, string? message
function M.append(store, record)
  record.format, record.at_ms = M.FORMAT, clock.now_ms()
  local name = os.date("!executions-%Y-%m-%d.jsonl") --[[@as string]]
  local number, problem = uv.fs_open(store:path() .. "/" .. name, "a", FILE_MODE)
  if not number then
    return nil, fs.describe("append to", "store/" .. name, problem)
  end
  local file = fd.adopt(number)
  local written, message = file:write("\n" .. assert(json.encode(record, { repair = true })) .. "\n")
  file:close()
  return written, message and "store/" .. name .. ": " .. message
end

--- A second name for an execution's record of calls, which outlives the evidence until it is taken in.
---@param store native.Fd
---@param execution_id string
---@param path string
---@return true? linked, string? message
function M.link_calls(store, execution_id, path)
  local name = "calls-" .. execution_id .. ".jsonl"
  local linked, problem = uv.fs_link(path, store:path() .. "/" .. name)
  return linked or nil, problem and fs.describe("create", "store/" .. name, problem)
end

--- For an execution that made no call.
---@param store native.Fd
---@param execution_id string
function M.unlink_calls(store, execution_id)
  uv.fs_unlink(store:path() .. "/calls-" .. execution_id .. ".jsonl")
end

return M
