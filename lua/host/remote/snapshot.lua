--- Snapshots, through a process of their own. See src/snapshot/main.c.
local errors = require("base.errors")
local fd = require("native.fd")
local helpers = require("sandbox.helper")
local uv = require("luv")
local workers = require("sandbox.file_worker")

local M = {}

---@class snapshot.Rules
---@field max_bytes (number|false)?
---@field max_files (number|false)?
---@field allows_links boolean?

---@class snapshot.Packer
---@field worker sandbox.FileWorker
local Packer = {}
Packer.__index = Packer

---@private
---@param reason errors.Code
---@param what string
---@param request table
---@return table answer
function Packer:ask(reason, what, request)
  local answer = self.worker:send(request):wait()
  if answer.type ~= "done" then
    errors.raise(reason, what .. ": " .. answer.text)
  end
  return answer
end

--- `fill` adds to the archive by sending requests to `worker`.
---@param file native.Fd
---@param key string?
---@param fill fun()
function Packer:pack(file, key, fill)
  self:add({ type = "begin", key = key, fds = { file } })
  fill()
  self:add({ type = "finish" })
end

---@param request table
function Packer:add(request)
  self:ask("snapshot_failed", "cannot write a snapshot", request)
end

---@param name string what it is called in a message
---@param file native.Fd
---@param key string?
---@param target native.Fd
---@param rules snapshot.Rules
function Packer:unpack(name, file, key, target, rules)
  self:ask("snapshot_damaged", "the " .. name .. " snapshot is unusable", {
    type = "unpack",
    key = key,
    fds = { file, target },
    max_bytes = rules.max_bytes,
    max_files = rules.max_files,
    allows_links = rules.allows_links,
  })
end

---@param file native.Fd
---@param key string
---@param data string
function Packer:seal(file, key, data)
  self:add({ type = "seal", key = key, data = data, fds = { file } })
end

---@param file native.Fd
---@param key string
---@return string
function Packer:unseal(file, key)
  local request = { type = "unseal", key = key, fds = { file } }
  return self:ask("snapshot_damaged", "the launch payload is unusable", request).data
end

function Packer:close()
  self.worker:close()
end

--- It starts no thread, so that the caller can still drop its capabilities.
---@return snapshot.Packer
function M.start()
  local socket = helpers.start_with_sockets("airlock-snapshot", 1, {}, "snapshot_failed")[1]
  return setmetatable({ worker = workers.connect(socket) }, Packer)
end

--- An empty file without a name.
---@param directory string
---@return native.Fd
function M.new_file(directory)
  local number, path = uv.fs_mkstemp(directory .. "/snapshot-XXXXXX")
  errors.check("snapshot_failed", number, "cannot create a snapshot: " .. tostring(path))
  uv.fs_unlink(path --[[@as string]])
  return fd.adopt(number --[[@as integer]])
end

return M
