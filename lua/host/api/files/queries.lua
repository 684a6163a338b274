--- Info, search and list. The worker writes their JSON.
local fields = require("host.api.files.fields")
local json = require("base.json")
local worker = require("host.api.files.worker")

local M = {}

---@param request api.Request
---@param answer table
local function reply_with_listing(request, answer)
  local headers = { ["Content-Type"] = "application/json" }
  request:reply_file(200, headers, answer.fds[1], 0, assert(tonumber(answer.size)))
end

---@type files.Handler
function M.info(request, files)
  local members, seen = {}, {}
  for _, path in ipairs(request:queries("path")) do
    local answer = files:call({ type = "live.info", path = files:path(path), shown = path })
    local key = assert(json.encode(json.repair(path)))
    if not seen[key] then
      members[#members + 1], seen[key] = key .. ":" .. answer.json, true
    end
  end
  request:reply_json("{" .. table.concat(members, ",") .. "}")
end

---@type files.Handler
function M.search(request, files)
  local path = files:path(fields.required_path(request))
  local pattern = (request:query("pattern") or ""):gsub("^%*%*/", "")
  local answer = files:try({
    type = "live.search",
    path = path,
    base = files.base,
    pattern = pattern == "" and "*" or pattern,
  })
  if answer.problem == "missing" then
    return request:reply(200, json.array())
  end
  reply_with_listing(request, worker.check(answer))
end

---@type files.Handler
function M.list(request, files)
  local path = fields.required_path(request)
  local call = {
    type = "live.list",
    path = files:path(path),
    prefix = path:find("/$") and path or path .. "/",
    depth = fields.query_count(request, "depth", 0) or 1,
  }
  reply_with_listing(request, files:call(call))
end

return M
