--- The mode `external`, as a `sandbox.Remote`. The job is told only an id. Its key is published after the job
--- is placed and names that one instance, so no replacement on another node can run the program again.
local crypto = require("native.crypto")
local errands = require("sandbox.errand")
local errors = require("base.errors")
local json = require("base.json")
local objects = require("sandbox.external.objects")
local settings = require("sandbox.external.settings")
local snapshots = require("sandbox.snapshot")
local task = require("base.task")
local terms = require("sandbox.external.terms")
local uv = require("luv")

local M = {}

--- An engine may be away for this long, as when it elects a leader.
local OUTAGE_S, RETRY_S = 20, 0.5
local CANCEL_PATIENCE_S = 40
local LONGEST_S = 7 * 24 * 60 * 60
local SHOWN_LOG_BYTES = 1024
local REASONS_BY_EXIT = {
  [terms.EXIT_UPLOAD_FAILED] = "upload_failed",
  [terms.EXIT_NOT_STARTED] = "worker_failed",
  [terms.EXIT_DAMAGED] = "snapshot_damaged",
}

---@class external.Backend: sandbox.Remote
---@field package order sandbox.Order
---@field package place external.Place
---@field package engine external.Engine
---@field package secret string
---@field private errand errand.Errand?
---@field private job string?
---@field private output native.Fd?
---@field private log string?
local Backend = {}
Backend.__index = Backend

---@return number
local function now_s()
  return uv.hrtime() / 1e9
end

---@param place external.Place
---@return external.Engine
local function connect(place)
  return require("sandbox.external.engines." .. place.settings.engine).connect(place.settings)
end

--- Every call of an engine is safe to repeat.
---@private
---@param method string
---@param ... any
---@return any
function Backend:insist(method, ...)
  local last_try_s = now_s() + OUTAGE_S
  while true do
    local value, problem = errors.catch(self.engine[method], self.engine, ...)
    if not problem then
      return value
    elseif problem.code ~= "engine_unreachable" or now_s() > last_try_s then
      error(problem)
    end
    task.sleep(RETRY_S)
  end
end

function Backend:key(role)
  return terms.key(self.secret, role)
end

---@private
---@param method string
---@param object string
---@return string
function Backend:url(method, object)
  local lifetime_s = (self.order.patience_s or LONGEST_S)
    + self.place.settings.start_timeout_s
    + CANCEL_PATIENCE_S
  return objects.url(self.place.store, method, self.errand.id .. "/" .. object, lifetime_s)
end

function Backend:probe()
  self.engine:probe()
  self.errand = errands.open(self.order.records, self.place)
end

---@private
---@param payload string
function Backend:upload_payload(payload)
  local sealed, packer = snapshots.new_file(self.order.records:path()), snapshots.start()
  local _, problem = errors.catch(function()
    packer:seal(sealed, self:key("payload"), payload)
    objects.upload(self:url("PUT", "payload"), sealed, "launch payload")
  end)
  packer:close()
  sealed:close()
  return problem and error(problem)
end

function Backend:start(payload, input)
  objects.prepare(self.place.store, self.errand.id)
  objects.upload(self:url("PUT", "input"), input, "input snapshot")
  self:upload_payload(payload)
  self.job = not self.is_cancelled and self:insist("submit", self.errand.id) or nil
end

function Backend:cancel()
  self.is_cancelled = true
end

---@private
---@return external.Status? status nil if it was cancelled first
function Backend:await_placement()
  local timeout_s = self.place.settings.start_timeout_s
  local deadline_s = now_s() + timeout_s
  while not self.is_cancelled do
    local status = self:insist("watch", self.job)
    if status.phase ~= "waiting" then
      return not self.is_cancelled and status or nil
    elseif now_s() > deadline_s then
      errors.raise("no_node", ("no node took the job within %s s (start_timeout_s)"):format(timeout_s))
    end
  end
end

---@private
---@param status external.Status
---@return external.Status
function Backend:await_end(status)
  local instance, is_stopping = status.instance, false
  local deadline_s = now_s() + self.place.settings.start_timeout_s + (self.order.patience_s or math.huge)
  while status.phase == "placed" and now_s() < deadline_s do
    if self.is_cancelled and not is_stopping then
      is_stopping, deadline_s = true, math.min(deadline_s, now_s() + CANCEL_PATIENCE_S)
      self:insist("stop", self.job)
    end
    status = self:insist("watch", self.job, instance)
  end
  return status
end

---@private
---@param status external.Status
function Backend:raise_for(status)
  local node = status.node and "the node '" .. status.node .. "'" or "its node"
  if status.phase ~= "ended" then
    errors.raise("node_lost", node .. (status.phase == "lost" and " was lost" or " gave no result in time"))
  end
  self.log = errors.catch(self.engine.read_log, self.engine, status.instance)
  local words = json.repair((self.log or ""):sub(-SHOWN_LOG_BYTES)):match("^%s*(.*%S)") or status.detail
  if status.exit_code == terms.EXIT_NOT_STARTED or status.exit_code == terms.EXIT_DAMAGED then
    self.may_have_started = false
  end
  local message = "the worker on " .. node .. " ended without a result" .. (words and ": " .. words or "")
  errors.raise(REASONS_BY_EXIT[status.exit_code] or "worker_failed", message)
end

function Backend:collect()
  local status = self.job and self:await_placement()
  if not status then
    return nil
  elseif status.phase == "placed" then
    self.may_have_started = true
    self:insist("put_secret", self.errand.id, {
      instance = status.instance,
      secret = self.secret,
      payload = self:url("GET", "payload"),
      input = self:url("GET", "input"),
      output = self:url("PUT", "output"),
    })
    status = self:await_end(status)
  end
  -- Even a node that the engine has lost may have finished.
  local scratch, max_bytes = self.order.records:path(), self.order.max_output_bytes
  self.output = objects.download(self:url("GET", "output"), scratch, max_bytes, "output snapshot")
  if not self.output and not (self.is_cancelled and status.phase == "ended") then
    self:raise_for(status)
  end
  return self.output
end

function Backend:close()
  if self.output then
    self.output:close()
  end
  local problem = self.errand and self.errand:close()
  local course = (self.job and "ran as " .. self.job .. "\n" or "") .. (problem and problem .. "\n" or "")
  return { ["external.log"] = course .. (self.log or "") }
end

--- For `sandbox.errand`. One that is away does not keep the other from being cleaned.
---@param place external.Place
---@param id string
function M.remove(place, id)
  local engine = connect(place)
  local _, engine_problem = errors.catch(engine.remove, engine, id)
  objects.remove(place.store, id, terms.OBJECTS)
  return engine_problem and error(engine_problem)
end

---@param order sandbox.Order
---@return external.Backend
function M.new(order)
  local place = settings.place(order.runtime.external or {}, order.secrets)
  return setmetatable(
    { order = order, place = place, engine = connect(place), secret = crypto.random_hex(32) },
    Backend
  )
end

return M
