--- An app's decisions for executions, remembered where asking again could not change them. Equal decisions
--- are one table, so whatever is worked out from one can be kept with it as a weak key.
local buffer = require("string.buffer")
local errors = require("base.errors")

local M = {}

local MAX_REMEMBERED = 256

---@class server.Decisions
---@field private policy execution.Supervisor|script.Policy
---@field private by_key table<string, script.Decision>
---@field private count integer
local Decisions = {}
Decisions.__index = Decisions

---@param policy execution.Supervisor|script.Policy
---@return server.Decisions
function M.new(policy)
  return setmetatable({ policy = policy, by_key = {}, count = 0 }, Decisions)
end

---@private
---@param key string
---@param decision script.Decision
---@return script.Decision
function Decisions:remember(key, decision)
  if not self.by_key[key] then
    if self.count == MAX_REMEMBERED then
      self.by_key, self.count = {}, 0
    end
    self.by_key[key], self.count = decision, self.count + 1
  end
  return self.by_key[key]
end

--- The rest of a question is fixed by the app and its agent. Refusals are never remembered.
---@param question script.PlanQuestion
---@return script.Decision decision which must not be changed
function Decisions:ask(question)
  local key = buffer.encode({ question.profile, question.request.agent, question.call_limits })
  if self.by_key[key] then
    return self.by_key[key]
  end
  local decision = errors.check("bad_profile", self.policy:plan(question))
  decision = self:remember("=" .. buffer.encode(decision), decision)
  return decision.is_constant and self:remember(key, decision) or decision
end

return M
