--- One app's waiting sandboxes, by kind. It belongs to a deployment, and ends with it.
local kinds = require("host.server.pool.kind")
local log = require("base.log")
local recipes = require("host.server.pool.recipe")
local staleness = require("sandbox.staleness")
local uv = require("luv")

local M = {}

local MAX_KINDS = 8
local IDLE_MS, SWEEP_MS = 10 * 60 * 1000, 60 * 1000

---@class pool.Pool
---@field kinds table<string, pool.Kind>
---@field private stop_watching fun()? while it has kinds
local Pool = {}
Pool.__index = Pool

--- It holds nothing until it is used.
---@return pool.Pool
function M.new()
  return setmetatable({ kinds = {} }, Pool)
end

---@private
---@param key string
function Pool:remove(key)
  self.kinds[key]:close()
  self.kinds[key] = nil
end

--- It can be used again afterwards.
function Pool:empty()
  for key in pairs(self.kinds) do
    self:remove(key)
  end
  if self.stop_watching then
    self.stop_watching()
    self.stop_watching = nil
  end
end

---@private
---@return boolean can_watch
function Pool:watch()
  local stop = not self.stop_watching
    and staleness.watch_mounts(function()
      for key, kind in pairs(self.kinds) do
        if kind.recipe:has_stale_mounts() then
          log.info("pool_discarded", { reason = "a mount that the profile shows changed" })
          self:remove(key)
        end
      end
    end)
  if stop then
    local sweeper = uv.new_timer()
    sweeper:start(SWEEP_MS, SWEEP_MS, function()
      for key, kind in pairs(self.kinds) do
        if uv.now() - kind.used_ms > IDLE_MS then
          self:remove(key)
        end
      end
    end)
    function self.stop_watching()
      stop()
      sweeper:close()
    end
  end
  return self.stop_watching ~= nil
end

---@private
function Pool:make_room()
  local count, idlest = 0, nil
  for key, kind in pairs(self.kinds) do
    count = count + 1
    idlest = (not idlest or kind.used_ms < self.kinds[idlest].used_ms) and key or idlest
  end
  if count >= MAX_KINDS then
    self:remove(idlest --[[@as string]])
  end
end

--- What it returns is never older than the host's files that it shows.
---@param execution execution.Execution
---@param yard pool.Yard
---@param size integer how many sandboxes of one kind may wait
---@return pool.Kind
function Pool:kind_of(execution, yard, size)
  local key = recipes.key(execution)
  if self.kinds[key] and self.kinds[key].recipe:is_stale() then
    log.info("pool_discarded", { reason = "a path that the profile shows changed" })
    self:remove(key)
  end
  if not self.kinds[key] then
    local can_watch = self:watch()
    local recipe = recipes.new(execution)
    self:make_room()
    self.kinds[key] = kinds.new(yard, recipe, can_watch and size or 0)
  end
  return self.kinds[key]
end

return M
