--- Sends a background run's output from a cursor on.
local background = require("host.session.background")
local run_log = require("host.session.run_log")

local M = {}

local PIECE_BYTES = 256 * 1024
local NOTE = "\n[... %.0f bytes left out ...]\n"

---@param size integer
---@return api.Headers
local function headers_for(size)
  return {
    ["Content-Type"] = "text/plain; charset=utf-8",
    ["EXECD-ISOLATED-TAIL-CURSOR"] = ("%.0f"):format(size),
  }
end

--- The end is read first, because the run may overwrite it while a slow client takes the start.
---@param request api.Request
---@param log session.RunLog
---@param cursor integer
local function send_with_end(request, log, cursor)
  local ending, headers = log:read_end(cursor), headers_for(log.size)
  local omitted = log.size - #ending - math.max(cursor, log.start_bytes)
  headers["X-Airlock-Omitted"] = omitted > 0 and ("%.0f"):format(omitted) or nil
  ending = omitted > 0 and NOTE:format(omitted) .. ending or ending
  if cursor >= log.start_bytes then
    return request:reply_text(200, ending, headers)
  end
  local stream = request:stream(200, headers)
  for from = cursor, log.start_bytes - 1, PIECE_BYTES do
    if not stream:write(log:read_start(from, math.min(PIECE_BYTES, log.start_bytes - from))) then
      return
    end
  end
  stream:write(ending)
end

---@param request api.Request
---@param run session.BackgroundRun
---@param cursor integer
function M.send(request, run, cursor)
  if background.log_size(run) == 0 then
    return request:reply_text(200, "", headers_for(0))
  end
  run_log.with(run.log, function(log)
    if cursor >= log.size then
      request:reply_text(200, "", headers_for(log.size))
    elseif log.size <= log.start_bytes then
      request:reply_file(200, headers_for(log.size), log.file, run_log.position_of(cursor), log.size - cursor)
    else
      send_with_end(request, log, cursor)
    end
  end)
end

return M
