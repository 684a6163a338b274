--- Sandboxes that wait, with their shell running, for a session to give them a workspace. There is one for
--- each of the kinds of session that were last asked for, and each is used once.
local tables = require("base.tables")
local task = require("base.task")

local M = {}

local MAX_KINDS = 4
--- Long enough for the session that took a spare to get through its first run.
local REFILL_DELAY_S = 0.01

---@class session.Spare
---@field recipe session.Recipe
---@field stamp string the host's files as they were before it was built
---@field sandbox session.Sandbox? nil until it is begun

---@class session.Spares
---@field private prepare fun(recipe: session.Recipe): session.Sandbox?
---@field private waiting session.Spare[] the oldest first
local Spares = {}
Spares.__index = Spares

---@param prepare fun(recipe: session.Recipe): session.Sandbox? must not wait
---@return session.Spares
function M.new(prepare)
  return setmetatable({ prepare = prepare, waiting = {} }, Spares)
end

---@param spare session.Spare?
local function discard(spare)
  if spare and spare.sandbox then
    spare.sandbox.shell:close()
    spare.sandbox:close()
  end
end

--- Returns the spare of this kind, if it is as good as a new sandbox, and has the next one made.
---@param recipe session.Recipe
---@param stamp string
---@return session.Sandbox?
function Spares:take(recipe, stamp)
  local taken
  for index, spare in ipairs(self.waiting) do
    if tables.same(spare.recipe, recipe) then
      if not spare.sandbox then
        return nil
      end
      taken = table.remove(self.waiting, index)
      break
    end
  end
  self:order({ recipe = recipe, stamp = stamp })
  if taken and taken.stamp == stamp and not taken.sandbox.ended.values then
    return taken.sandbox
  end
  discard(taken)
  return nil
end

---@private
---@param spare session.Spare
function Spares:order(spare)
  table.insert(self.waiting, spare)
  if #self.waiting > MAX_KINDS then
    discard(table.remove(self.waiting, 1))
  end
  task.after(REFILL_DELAY_S, function()
    for index, other in ipairs(self.waiting) do
      if other == spare then
        spare.sandbox = self.prepare(spare.recipe)
        if not spare.sandbox then
          table.remove(self.waiting, index)
        end
        break
      end
    end
  end)
end

---@return boolean any_was_begun
function Spares:discard_all()
  local discarded, any_was_begun = self.waiting, false
  self.waiting = {}
  for _, spare in ipairs(discarded) do
    any_was_begun = any_was_begun or spare.sandbox ~= nil
    discard(spare)
  end
  return any_was_begun
end

return M
