--- Posts a commit. `Client:request` keeps only the message of a refusal, and a conflict's paths are needed.
local failure = require("host.failure")
local json = require("host.json")
local task = require("host.task")

local M = {}

local HEAD = "POST %s/commit HTTP/1.0\r\nHost: airlock\r\nContent-Length: %d\r\n\r\n"
local LOST = "lost the connection to the server; a commit happens wholly or not at all, and "
  .. "`airlock session diff` shows which"

---@param pipe uv.uv_pipe_t
---@return string
local function read_to_end(pipe)
  local pieces = {}
  repeat
    local _, piece = task.await(pipe.read_start, pipe)
    pipe:read_stop()
    pieces[#pieces + 1] = piece
  until not piece
  pipe:close()
  return table.concat(pieces)
end

--- Returns the outcome, or a refusal that has `conflicts`. Raises any other.
---@param server cli.Client
---@param path string the session's
---@param fields table
---@return table
function M.post(server, path, fields)
  local body = failure.check("bad_input", json.encode(fields))
  local pipe = server:connect() ---@diagnostic disable-line: invisible
  pipe:write({ HEAD:format(path, #body), body })
  local status, text = read_to_end(pipe):match("^HTTP/1%.%d (%d+).-\r\n\r\n(.*)$")
  local answer = failure.check("unavailable", text and json.decode(text), LOST)
  if status ~= "200" and not answer.conflicts then
    failure.raise("bad_input", answer.message or ("the server answered " .. status))
  end
  return answer
end

return M
