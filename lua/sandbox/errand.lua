--- The record of what an execution has made outside Airlock, such as containers or a job, so that it is
--- removed whatever happens. It is a locked directory, and a janitor process that outlives the host: when its
--- pipe closes, the janitor finishes every errand at the same place whose lock is free.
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

---@class errand.Place plain data, which may hold secrets
---@field remover string the module whose `remove(place, id)` removes everything of an errand, or raises
---@field name string the same for all errands that this remover can reach

---@class errand.Errand
---@field id string
---@field directory native.Fd
---@field path string of the directory
---@field package place errand.Place
---@field package parent native.Fd
---@field package name string
---@field package lifeline uv.uv_pipe_t?
local Errand = {}
Errand.__index = Errand

---@param place errand.Place
---@return string
local function prefix_of(place)
  return ("v%d.%s."):format(FORMAT, crypto.sha256(place.remover .. place.name):sub(1, 12))
end

---@param place errand.Place
---@param id string
---@return errors.Error?
local function remove(place, id)
  return select(2, errors.catch(require(place.remover).remove, place, id))
end

--- What cannot be removed now is left to the janitor, and then to that of a later errand.
---@return string? problem
function Errand:close()
  local problem = remove(self.place, self.id)
  if not problem then
    task.await(files.remove, self.parent, self.name)
  end
  self.directory:close()
  self.parent:close()
  if self.lifeline then
    self.lifeline:close()
  end
  return problem and problem.message
end

---@package
function Errand:start_janitor()
  local lifeline = assert(uv.new_pipe())
  self.lifeline = lifeline
  local options = { args = { "janitor" }, stdio = { lifeline }, cwd = self.parent:path() }
  helpers.start("airlock", options, "sandbox_failed"):unref()
  task.await(lifeline.write, lifeline, assert(json.encode({ place = self.place, name = self.name })))
end

---@param records native.Fd the store's folder
---@param place errand.Place
---@return errand.Errand
function M.open(records, place)
  local mode, id = tonumber("700", 8), crypto.random_hex(12)
  local errand = setmetatable({ id = id, place = place, name = prefix_of(place) .. id }, Errand)
  errand.parent = errors.check("store_failed", fs.open_directory(records:path() .. "/errands", mode))
  errand.directory =
    errors.check("store_failed", fs.open_directory(errand.parent:path() .. "/" .. errand.name, mode))
  errand.directory:try_lock()
  errand.path = errors.check("store_failed", uv.fs_readlink(errand.directory:path()))
  local _, problem = errors.catch(errand.start_janitor, errand)
  if problem then
    errand:close()
    error(problem)
  end
  return errand
end

--- The janitor's work, in its current directory.
---@param place errand.Place
---@param own_name string
function M.sweep(place, own_name)
  local parent, prefix = fd.adopt(assert(uv.fs_open(".", fd.DIRECTORY, 0))), prefix_of(place)
  for _, name in ipairs(fs.list(".") or {}) do
    local status = name:sub(1, #prefix) == prefix and uv.fs_stat(name)
    local is_due = status and (name == own_name or os.time() - status.mtime.sec > YOUNG_S)
    local number = is_due and uv.fs_open(name, fd.DIRECTORY, 0)
    local directory, id = number and fd.adopt(number), name:sub(#prefix + 1)
    -- A host that is dying may close its pipe before it lets go of its lock.
    if directory and (name == own_name or directory:try_lock()) then
      remove(place, id)
      task.sleep(SECOND_LOOK_S)
      if not remove(place, id) then
        task.await(files.remove, parent, name)
      end
    end
    if directory then
      directory:close()
    end
  end
end

return M
