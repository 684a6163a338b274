--- The moulds of the views that sessions were last built with. The first session of a view has none.
local moulds = require("sandbox.mould")
local plan_split = require("sandbox.plan_split")
local staleness = require("sandbox.staleness")
local tables = require("base.tables")
local task = require("base.task")

local M = {}

local MAX_MOULDS = 8
--- Long enough for the session that had none to get through its first run.
local CAST_DELAY_S = 0.01
--- Container runtimes make mounts that are gone again by then.
local REVIEW_DELAY_S = 0.05

---@class session.Mould
---@field plan table
---@field stamp string the host's files as they were before it was cast
---@field mould sandbox.Mould? nil until it is begun
---@field mounts string? those of the host that bore on it then
---@field cancel fun()

---@class session.Moulds
---@field private spawner sandbox.Spawner
---@field private kept session.Mould[] the longest unused first
---@field private cancel_review fun()? while the host's mounts may have changed
local Moulds = {}
Moulds.__index = Moulds

---@param spawner sandbox.Spawner
---@return session.Moulds
function M.new(spawner)
  return setmetatable({ spawner = spawner, kept = {} }, Moulds)
end

---@param kept session.Mould?
local function discard(kept)
  if kept then
    kept.cancel()
  end
  if kept and kept.mould then
    kept.mould:close()
  end
end

---@param plan table
---@return string?
local function mounts_bound_by(plan)
  local sources = {}
  for index, entry in ipairs(plan.bind or {}) do
    sources[index] = entry:match("%z(.*)")
  end
  return staleness.mounts_around(sources)
end

---@private
---@param is_stale fun(kept: session.Mould): boolean
function Moulds:discard_if(is_stale)
  for index = #self.kept, 1, -1 do
    if is_stale(self.kept[index]) then
      discard(table.remove(self.kept, index))
    end
  end
end

---@private
function Moulds:review()
  if self.cancel_review then
    self.cancel_review()
    self.cancel_review = nil
    self:discard_if(function(kept)
      return kept.mould ~= nil and (not kept.mounts or mounts_bound_by(kept.plan) ~= kept.mounts)
    end)
  end
end

--- One that is being cast may have caught a mount that will be gone by the review.
function Moulds:note_mount_change()
  self:discard_if(function(kept)
    return kept.mould ~= nil and not kept.mould.id
  end)
  self.cancel_review = self.cancel_review or task.after(REVIEW_DELAY_S, function()
    self:review()
  end)
end

---@private
---@param plan table
---@param stamp string
---@return session.Mould
function Moulds:find_or_order(plan, stamp)
  for index = #self.kept, 1, -1 do
    if tables.same(self.kept[index].plan, plan) then
      local kept = table.remove(self.kept, index)
      if kept.stamp == stamp then
        return kept
      end
      discard(kept)
    end
  end
  local ordered = { plan = plan, stamp = stamp }
  ordered.cancel = task.after(CAST_DELAY_S, function()
    ordered.mounts = mounts_bound_by(plan)
    ordered.mould = moulds.new(self.spawner, plan)
  end)
  return ordered
end

--- Returns what is left of `plan` for a sandbox to do, and the mould that has the rest. Use it at once.
---@param plan table
---@param stamp string
---@return table plan, integer? mould
function Moulds:divide(plan, stamp)
  local fixed, rest = plan_split.split(plan)
  if not fixed then
    return plan
  end
  self:review()
  local kept = self:find_or_order(fixed, stamp)
  table.insert(self.kept, kept)
  discard(#self.kept > MAX_MOULDS and table.remove(self.kept, 1) or nil)
  local id = kept.mould and kept.mould.id
  return id and rest or plan, id
end

function Moulds:discard_all()
  while self.kept[1] do
    discard(table.remove(self.kept))
  end
  self:review()
end

return M
