--- The routes that take a batch of changes. The whole batch is checked before its first entry is applied.
local errors = require("base.errors")
local fields = require("host.api.files.fields")
local tables = require("base.tables")

local M = {}

--- For a body whose keys are paths. A JSON object has no order, so they are sorted: parents come first.
---@param request api.Request
---@param files files.Worker
---@param complete fun(call: table, entry: table)
---@return table[] calls, string[] paths
local function calls_by_path(request, files, complete)
  local body = fields.typed(request:json(), "object", "the body")
  local calls, paths = {}, tables.sorted_keys(body)
  for index, path in ipairs(paths) do
    local entry = fields.is_absent(body[path]) and {} or body[path]
    calls[index] = { path = files:path(path) }
    complete(calls[index], fields.typed(entry, "object", ("the entry for '%s'"):format(path)))
  end
  return calls, paths
end

---@param call_type string
---@param default_mode string?
---@return files.Handler
local function permissions_handler(call_type, default_mode)
  return function(request, files)
    files:batch((calls_by_path(request, files, function(call, entry)
      call.type = call_type
      fields.with_permissions(call, entry, default_mode)
    end)))
    request:reply(200)
  end
end

---@param call_type string
---@return files.Handler
local function removal_handler(call_type)
  return function(request, files)
    local calls = {}
    for index, path in ipairs(request:queries("path")) do
      calls[index] = { type = call_type, path = files:path(path) }
    end
    files:batch(calls)
    request:reply(200)
  end
end

M.set_permissions = permissions_handler("live.permissions")
M.make_directories = permissions_handler("live.directory", "755")
M.remove_files = removal_handler("live.remove_file")
M.remove_directories = removal_handler("live.remove_tree")

---@type files.Handler
function M.move(request, files)
  local calls = {}
  for index, entry in ipairs(fields.typed(request:json(), "array", "the body")) do
    fields.typed(entry, "object", "each entry")
    calls[index] = {
      type = "live.move",
      path = files:path(entry.src, "src"),
      destination = files:path(entry.dest, "dest"),
    }
  end
  files:batch(calls)
  request:reply(200)
end

---@param call table
---@param entry table
local function complete_replace(call, entry)
  if fields.is_absent(entry.old) or entry.old == "" then
    errors.invalid("old is missing or empty")
  end
  call.type = "live.replace"
  call.old = fields.typed(entry.old, "string", "old")
  call.new = fields.is_absent(entry.new) and "" or fields.typed(entry.new, "string", "new")
end

---@type files.Handler
function M.replace(request, files)
  local calls, paths = calls_by_path(request, files, complete_replace)
  local counts = {}
  for index, answer in ipairs(files:batch(calls)) do
    counts[paths[index]] = { replacedCount = tonumber(answer.count) }
  end
  request:reply(200, counts)
end

return M
