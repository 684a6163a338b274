--- What the supervisor writes into an execution's evidence: a line of JSON as each call begins and ends, and
--- a log. Lines go straight to the files, so they survive a supervisor that is killed.
local json = require("host.json")
local uv = require("luv")

local M = {}

local MAX_RECORD_BYTES = 256 * 1024 * 1024
local MAX_LOG_BYTES = 8 * 1024 * 1024
local MAX_LOG_LINE_BYTES = 16 * 1024
local MAX_PARAMS_BYTES = 2048

---@class supervisor.Journal
---@field private records native.Fd
---@field private log_file native.Fd
---@field private record_bytes number
---@field private log_bytes number
---@field private scrub fun(text: string): string
local Journal = {}
Journal.__index = Journal

---@param records native.Fd
---@param log_file native.Fd
---@param scrub fun(text: string): string
---@return supervisor.Journal
function M.open(records, log_file, scrub)
  return setmetatable({
    records = records,
    log_file = log_file,
    record_bytes = uv.fs_stat(records:path()).size,
    log_bytes = uv.fs_stat(log_file:path()).size,
    scrub = scrub,
  }, Journal)
end

--- Parameters that are too large are left out.
---@param record table
---@return true? written, string? message
function Journal:record(record)
  if self.record_bytes > MAX_RECORD_BYTES and record.event ~= "end" then
    return nil, "the record of this execution's calls has reached its limit of 256 MiB"
  end
  local options = { bytes = true, filter = self.scrub, max_bytes = MAX_PARAMS_BYTES }
  local params = record.params and json.encode(record.params, options)
  record.params, record.params_omitted = nil, record.params and not params or nil
  record.reason = record.reason and json.repair(self.scrub(record.reason))
  local line = assert(json.encode(record))
  line = params and line:sub(1, -2) .. ',"params":' .. params .. "}" or line
  self.record_bytes = self.record_bytes + #line + 1
  return self.records:write(line .. "\n")
end

---@param source string
---@param text string
function Journal:log(source, text)
  if self.log_bytes > MAX_LOG_BYTES then
    return
  end
  local safe = json.repair(self.scrub(text):sub(1, MAX_LOG_LINE_BYTES)):gsub("%c", " ")
  local line = string.format("%s %s: %s\n", os.date("!%Y-%m-%dT%H:%M:%SZ"), source, safe)
  self.log_bytes = self.log_bytes + #line
  self.log_file:write(self.log_bytes > MAX_LOG_BYTES and "the log is full\n" or line)
end

function Journal:close()
  self.records:close()
  self.log_file:close()
end

return M
