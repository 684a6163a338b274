--- A whole file, a range of its bytes, or a range of its lines.
local errors = require("base.errors")
local fields = require("host.api.files.fields")
local json = require("base.json")
local percent = require("base.percent")

local M = {}

--- The first range of a Range header, cut to the file. Returns nothing if it is unusable.
---@param header string
---@param size number
---@return number? first, number last
local function first_range(header, size)
  local from, to = header:match("^bytes=%s*(%d*)%-(%d*)%s*%f[,%z]")
  local first, last = tonumber(from or ""), tonumber(to or "")
  if not first and last then
    first, last = math.max(size - last, 0), nil
  end
  last = math.min(last or size, size - 1)
  return first and first <= last and first or nil, last
end

--- A name may hold any byte, and a header may not.
---@param path string
---@return string
function M.disposition(path)
  local name = assert(path:match(".*/(.*)"))
  local plain = name:gsub('[%c"\\\128-\255]', "_")
  local header = ('attachment; filename="%s"'):format(plain)
  if plain == name then
    return header
  end
  return header .. "; filename*=UTF-8''" .. percent.encode(json.repair(name), "")
end

---@param request api.Request
---@param files files.Worker
---@param path string
---@param range string?
local function send_bytes(request, files, path, range)
  local answer = files:call({ type = "live.open", path = path })
  local size = assert(tonumber(answer.size))
  local headers = {
    ["Content-Type"] = "application/octet-stream",
    ["Content-Disposition"] = M.disposition(path),
    ["Accept-Ranges"] = "bytes",
  }
  if not range then
    return request:reply_file(200, headers, answer.fds[1], 0, size)
  end
  local first, last = first_range(range, size)
  if not first then
    local message = ("the Range header is malformed, or outside the file's %d bytes"):format(size)
    return request:reply(
      416,
      { code = "UNKNOWN", message = message },
      { ["Content-Range"] = ("bytes */%d"):format(size) }
    )
  end
  headers["Content-Range"] = ("bytes %d-%d/%d"):format(first, last, size)
  request:reply_file(206, headers, answer.fds[1], first, last - first + 1)
end

---@type files.Handler
function M.handle(request, files)
  local path = files:path(fields.required_path(request))
  local first, count = fields.query_count(request, "offset", 1), fields.query_count(request, "limit", 1)
  local range = request:header("Range")
  range = range ~= "" and range or nil
  if not first and not count then
    return send_bytes(request, files, path, range)
  elseif range then
    errors.invalid("offset and limit cannot be used with a Range header")
  end
  local answer = files:call({ type = "live.lines", path = path, first = first, count = count })
  local headers = { ["Content-Type"] = "text/plain; charset=utf-8" }
  request:reply_file(200, headers, answer.fds[1], 0, assert(tonumber(answer.size)))
end

return M
