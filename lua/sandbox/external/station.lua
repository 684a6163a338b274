--- The worker's surroundings on a node of a cluster, as a `sandbox.Station`.
local errors = require("base.errors")
local fd = require("native.fd")
local files = require("native.files")
local objects = require("sandbox.external.objects")
local snapshots = require("sandbox.snapshot")
local task = require("base.task")
local terms = require("sandbox.external.terms")
local uv = require("luv")

local M = {}

local KEY_PATIENCE_S, KEY_INTERVAL_S = 60, 0.05

---@class external.Station: sandbox.Station
---@field package id string
---@field package node external.Node
---@field private items table<string, string>
local Station = {}
Station.__index = Station

---@private
---@return table<string, string>
function Station:await_key()
  local deadline_ns, interval_s = uv.hrtime() + KEY_PATIENCE_S * 1e9, KEY_INTERVAL_S
  while true do
    local items, problem = errors.catch(self.node.read_secret, self.id)
    if items then
      return items
    elseif problem and problem.code ~= "engine_unreachable" then
      error(problem)
    elseif self.cancelled.values or uv.hrtime() > deadline_ns then
      errors.raise("worker_failed", "the key of the payload did not come")
    end
    task.sleep(interval_s)
    interval_s = math.min(interval_s * 2, 1)
  end
end

---@private
---@param object string
---@param what string
---@return native.Fd
function Station:download(object, what)
  local file = objects.download(self.items[object], self.scratch, nil, what)
  return errors.check("download_failed", file, "the " .. what .. " is not in the store, as this node sees it")
end

function Station:fetch_payload(packer)
  self.items = self:await_key()
  if self.items.instance ~= self.node.instance then
    errors.raise("repeated", "this execution was given to another instance, and is never run twice")
  end
  return packer:unseal(self:download("payload", "launch payload"), terms.key(self.items.secret, "payload"))
end

function Station:fetch_input()
  return self:download("input", "input snapshot"), terms.key(self.items.secret, "input")
end

function Station:hand_back(write)
  local output = snapshots.new_file(self.scratch)
  write(output, terms.key(self.items.secret, "output"))
  objects.upload(self.items.output, output, "output snapshot")
end

--- The directory itself stays, as the mark that this instance has run.
function Station:close()
  local number = uv.fs_open(self.node.directory .. "/airlock", fd.DIRECTORY, 0)
  if number then
    task.await(files.remove, fd.adopt(number), "scratch")
  end
end

---@param engine string
---@param id string
---@return external.Station
function M.open(engine, id)
  local node, mode = require("sandbox.external.engines." .. engine).enter(), tonumber("700", 8)
  local _, problem, code = uv.fs_mkdir(node.directory .. "/airlock", mode)
  if code == "EEXIST" then
    errors.raise("repeated", "this task was restarted, and an execution is never run twice")
  end
  local scratch = node.directory .. "/airlock/scratch"
  errors.check("worker_failed", uv.fs_mkdir(scratch, mode), problem)
  return setmetatable({ id = id, node = node, scratch = scratch, cancelled = task.future() }, Station)
end

return M
