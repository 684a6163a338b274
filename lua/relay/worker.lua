--- Serves one namespace from Redis: keeps it discoverable, reads new entries, and reclaims abandoned ones.
local crypto = require("native.crypto")
local deliveries = require("relay.delivery")
local errors = require("base.errors")
local links = require("relay.redis.link")
local log = require("base.log")
local scripts = require("relay.scripts")
local semaphore = require("base.semaphore")
local task = require("base.task")
local wire = require("relay.wire")

local M = {}

local RETRY_S = 0.2
--- A read that is cut off could lose entries for a lease, so stopping waits for it to end.
local BLOCK_MS = 1000
local LONGEST_UPKEEP_INTERVAL_S = 5
local DISCOVERY_LIFE_MS, KEEP_STREAM_MS = 15 * 1000, 24 * 3600 * 1000
local MAX_REFUSALS, MAX_TRIES_WHILE_STOPPING = 10, 25

---@class services.WorkerOptions
---@field bus services.Bus
---@field app string
---@field scope services.Scope with both parts
---@field namespace string
---@field operations string[]
---@field concurrency integer
---@field answer fun(id: string, call: services.Call): string runs the provider, and never raises
---@field on_failure fun(message: string) for what trying again cannot mend

---@class services.Worker: services.WorkerOptions
---@field id string
---@field keys services.Keys
---@field lease_ms integer
---@field commands redis.Link
---@field private reading redis.Link a blocking read would hold up every later command on its connection
---@field private slots semaphore.Semaphore
---@field private held table<string, true> the entries that it is working on
---@field private held_count integer
---@field private freed task.Future
---@field private reading_ended task.Future
---@field private trouble string?
---@field private has_served boolean?
---@field private is_stopping boolean?
local Worker = {}
Worker.__index = Worker

--- Logs once for each outage.
---@private
---@param message string?
function Worker:note_trouble(message)
  if not self.trouble then
    log.warn("bus_unavailable", { namespace = self.namespace, message = message })
  end
  self.trouble = message
end

--- Runs a script, through any outage. If it returns nil, the entry stays pending and is reclaimed later.
---@param script string
---@param ... string|number
---@return any
function Worker:insist(script, ...)
  local refusals, late_tries = 0, 0
  while true do
    local value, message, fate = self.commands:eval(script, ...)
    if value ~= nil then
      return value
    end
    refusals = refusals + (fate == "refused" and 1 or 0)
    late_tries = late_tries + (self.is_stopping and 1 or 0)
    if refusals == MAX_REFUSALS or late_tries == MAX_TRIES_WHILE_STOPPING then
      return log.error("entry_left_pending", { namespace = self.namespace, message = message })
    end
    task.sleep(RETRY_S)
  end
end

--- Without this, a crash of Redis can bring back a record from before its reservation.
---@private
function Worker:check_durability()
  for _, wanted in ipairs({ { "appendonly", "yes" }, { "appendfsync", "always" } }) do
    local setting = self.commands:call("CONFIG", "GET", wanted[1])
    if setting and setting[2] ~= wanted[2] then
      local message =
        "run Redis with `appendonly yes` and `appendfsync always`, or its crash may repeat an action"
      return log.warn("bus_not_durable", { message = message })
    end
  end
end

---@private
---@return boolean announced
function Worker:announce()
  -- stylua: ignore
  local owner, message, fate = self.commands:eval(
    scripts.ANNOUNCE, 2, self.keys.discovery, self.keys.requests,
    self.id, self.app, table.concat(self.operations, " "), DISCOVERY_LIFE_MS, KEEP_STREAM_MS
  )
  if owner and owner ~= self.app then
    local where = wire.describe_scope(self.scope)
    self.on_failure(("the app '%s' already provides '%s' for %s"):format(owner, self.namespace, where))
  elseif fate == "denied" and not self.has_served then
    self.on_failure(tostring(message))
  elseif not owner then
    self:note_trouble(message)
  elseif self.trouble or not self.has_served then
    self.trouble, self.has_served = nil, true
    local scope = self.scope
    log.info(
      "serving",
      { namespace = self.namespace, tenant = scope.tenant, project = scope.project, worker = self.id }
    )
    self:check_durability()
  end
  return owner == self.app
end

---@private
---@param entry string
---@param words any
function Worker:work_on(entry, words)
  self.held[entry], self.held_count = true, self.held_count + 1
  local _, problem = errors.catch(self.slots.take, self.slots, deliveries.handle, self, entry, words)
  if problem then
    log.error("task_failed", { entry = entry, message = problem.message })
  end
  self.held[entry], self.held_count = nil, self.held_count - 1
  local freed = self.freed
  self.freed = task.future()
  freed:resolve()
end

---@private
---@param entries any[]
function Worker:take(entries)
  for _, entry in ipairs(entries) do
    if entry and not self.held[entry[1]] then
      task.start(self.work_on, self, entry[1], entry[2])
    end
  end
end

--- Takes no more than it can start, so that the rest is left to other workers.
---@private
---@return boolean is_connected
function Worker:read_new()
  local room = self.concurrency - self.held_count
  if room <= 0 then
    self.freed:wait()
    return true
  end
  -- stylua: ignore
  local streams, message = self.reading:call(
    "XREADGROUP", "GROUP", scripts.GROUP, self.id, "COUNT", room, "BLOCK", BLOCK_MS,
    "STREAMS", self.keys.requests, ">"
  )
  if streams then
    self:take(streams[1][2])
  elseif streams == nil then
    self:note_trouble(message)
  end
  return streams ~= nil
end

---@private
function Worker:keep_reading()
  local is_connected = false
  while not self.is_stopping do
    is_connected = (is_connected or self:announce()) and self:read_new()
    if not is_connected then
      task.sleep(RETRY_S)
    end
  end
  self.reading_ended:resolve()
end

--- Takes entries that have been pending for a lease without a sign of life.
---@private
function Worker:reclaim()
  local cursor = "0-0"
  repeat
    -- One even when it is full, or a steady flow of new entries would starve the old.
    local room = math.max(self.concurrency - self.held_count, 1)
    -- stylua: ignore
    local claimed = self.held_count <= self.concurrency and not self.is_stopping and self.commands:call(
      "XAUTOCLAIM", self.keys.requests, scripts.GROUP, self.id, self.lease_ms, cursor, "COUNT", room
    )
    cursor = claimed and claimed[1] or "0-0"
    self:take(claimed and claimed[2] or {})
  until cursor == "0-0"
end

---@private
function Worker:keep_up()
  while true do
    task.sleep(math.min(self.bus.lease_s / 4, LONGEST_UPKEEP_INTERVAL_S))
    if self.is_stopping then
      return
    elseif self:announce() then
      self:reclaim()
    end
  end
end

--- Takes no new entry.
---@return task.Future stopped resolves once the entries that it has are recorded
function Worker:stop()
  local stopped = task.future()
  self.is_stopping = true
  task.start(function()
    self.commands:eval(scripts.LEAVE, 1, self.keys.discovery, self.id)
    self.reading_ended:wait()
    while self.held_count > 0 do
      self.freed:wait()
    end
    stopped:resolve()
  end)
  return stopped
end

---@package
function Worker:begin()
  self.id, self.keys = crypto.random_hex(8), wire.keys(self.scope, self.namespace)
  self.lease_ms = math.ceil(self.bus.lease_s * 1000)
  self.commands, self.reading = links.new(self.bus.address), links.new(self.bus.address)
  self.slots, self.held, self.held_count = semaphore.new(self.concurrency), {}, 0
  self.freed, self.reading_ended = task.future(), task.future()
  task.start(self.keep_reading, self)
  task.start(self.keep_up, self)
end

---@param options services.WorkerOptions
---@return services.Worker
function M.start(options)
  local worker = setmetatable(options, Worker) --[[@as services.Worker]]
  worker:begin()
  return worker
end

return M
