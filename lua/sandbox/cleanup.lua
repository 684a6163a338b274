--- A clean-up record stands for what an execution has made outside Airlock, such as containers or a job, so
--- that it is removed whatever happens. It is a locked directory, and a janitor process that outlives the
--- host. When its pipe closes, the janitor cleans up for every unlocked record with the same target.
local crypto = require("native.crypto")
local errors = require("base.errors")
local fd = require("native.fd")
local files = require("native.files")
local fs = require("base.fs")
local helpers = require("sandbox.helper")
local json = require("base.json")
local task = require("base.task")
local uv = require("luv")

local M = {}

local FORMAT = 1
--- A request that was in flight when its host died may take effect after the first removal.
local SECOND_LOOK_S = 1
--- A directory this young may be about to be locked.
local YOUNG_S = 5

--- The kinds of target. They are hashed into the names of stored records, so they cannot change.
M.DOCKER, M.EXTERNAL = "host.backend.docker.launcher", "host.backend.external.backend"

---@alias cleanup.Remove fun(target: any, id: string) removes all that a record stands for, or raises

--- An engine or a cluster.
---@class cleanup.Target plain data, which may hold secrets
---@field kind string
---@field name string the same for all records that one janitor can clean up for

---@class cleanup.Record
---@field id string
---@field directory native.Fd
---@field path string of the directory
---@field package target cleanup.Target
---@field package remove cleanup.Remove
---@field package parent native.Fd
---@field package name string
---@field package janitor_pipe uv.uv_pipe_t?
local Record = {}
Record.__index = Record

---@param target cleanup.Target
---@return string
local function prefix_of(target)
  return ("v%d.%s."):format(FORMAT, crypto.sha256(target.kind .. target.name):sub(1, 12))
end

--- What cannot be removed now is left to the janitor, and then to that of a later record.
---@return string? problem
function Record:close()
  local _, problem = errors.catch(self.remove, self.target, self.id)
  if not problem then
    task.await(files.remove, self.parent, self.name)
  end
  self.directory:close()
  self.parent:close()
  if self.janitor_pipe then
    self.janitor_pipe:close()
  end
  return problem and problem.message
end

---@package
function Record:start_janitor()
  local janitor_pipe = assert(uv.new_pipe())
  self.janitor_pipe = janitor_pipe
  local options = { args = { "janitor" }, stdio = { janitor_pipe }, cwd = self.parent:path() }
  helpers.start("airlock", options, "sandbox_failed"):unref()
  task.await(
    janitor_pipe.write,
    janitor_pipe,
    assert(json.encode({ target = self.target, name = self.name }))
  )
end

---@param records native.Fd the store's folder
---@param target cleanup.Target
---@param remove cleanup.Remove
---@return cleanup.Record
function M.open(records, target, remove)
  local mode, id = tonumber("700", 8), crypto.random_hex(12)
  local record =
    setmetatable({ id = id, target = target, remove = remove, name = prefix_of(target) .. id }, Record)
  record.parent = errors.check("store_failed", fs.open_directory(records:path() .. "/errands", mode))
  record.directory =
    errors.check("store_failed", fs.open_directory(record.parent:path() .. "/" .. record.name, mode))
  record.directory:try_lock()
  record.path = errors.check("store_failed", uv.fs_readlink(record.directory:path()))
  local _, problem = errors.catch(record.start_janitor, record)
  if problem then
    record:close()
    error(problem)
  end
  return record
end

--- The janitor's work, in its current directory.
---@param target cleanup.Target
---@param own_name string
---@param remove cleanup.Remove
function M.sweep(target, own_name, remove)
  local parent, prefix = fd.adopt(assert(uv.fs_open(".", fd.DIRECTORY, 0))), prefix_of(target)
  for _, name in ipairs(fs.list(".") or {}) do
    local status = name:sub(1, #prefix) == prefix and uv.fs_stat(name)
    local is_due = status and (name == own_name or os.time() - status.mtime.sec > YOUNG_S)
    local number = is_due and uv.fs_open(name, fd.DIRECTORY, 0)
    local directory, id = number and fd.adopt(number), name:sub(#prefix + 1)
    -- A host that is dying may close its pipe before it lets go of its lock.
    if directory and (name == own_name or directory:try_lock()) then
      pcall(remove, target, id)
      task.sleep(SECOND_LOOK_S)
      if pcall(remove, target, id) then
        task.await(files.remove, parent, name)
      end
    end
    if directory then
      directory:close()
    end
  end
end

return M
