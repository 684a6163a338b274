--- The waiting sandboxes of one kind of execution. Each is used once. Their number follows the demand.
local errors = require("base.errors")
local log = require("base.log")
local task = require("base.task")
local templates = require("host.server.pool.template")
local uv = require("luv")
local warming = require("host.server.pool.warming")
local yards = require("host.server.pool.yard")

local M = {}

--- A sandbox is replaced when it is gone, or this long after it was taken: a short execution has the machine
--- to itself.
local REFILL_DELAY_S = 0.05
--- A template's children share its hash seed and address layout, so it is replaced after this long.
local TEMPLATE_LIFE_MS = 10 * 60 * 1000
local SPARE_DESCRIPTORS = 64

---@class pool.Kind
---@field recipe pool.Recipe
---@field waiting pool.Sandbox[] the oldest first
---@field used_ms number
---@field private yard pool.Yard
---@field private most integer
---@field private wanted integer
---@field private quota execution.Quota of the latest execution, which the next is likely to have too
---@field private method "pooled"|"warm"|"template" the best that has not failed
---@field private template pool.Template? one that is ready
---@field private successor pool.Template? one that is starting
---@field private mould sandbox.Mould?
---@field private has_warmed boolean?
---@field private refill_timer uv.uv_timer_t
---@field private is_closed boolean?
local Kind = {}
Kind.__index = Kind

---@param yard pool.Yard
---@param recipe pool.Recipe
---@param most integer
---@return pool.Kind
function M.new(yard, recipe, most)
  local preloads = recipe.decision.profile.preload[1] ~= nil
  return setmetatable({
    yard = yard,
    recipe = recipe,
    most = most,
    wanted = 0,
    waiting = {},
    method = not recipe.is_python and "pooled" or preloads and "template" or "warm",
    used_ms = uv.now(),
    refill_timer = uv.new_timer(),
  }, Kind)
end

---@private
function Kind:drop_templates()
  for _, field in ipairs({ "template", "successor" }) do
    if self[field] then
      self[field]:release()
      self[field] = nil
    end
  end
end

--- What is left is slower, and as isolated.
---@private
---@param method "warm"|"template" that has failed
---@param problem string
function Kind:step_down(method, problem)
  if self.method == method and not self.is_closed then
    self.method = method == "template" and "warm" or "pooled"
    log.warn(method == "template" and "template_unavailable" or "warm_python_unavailable", {
      profile = self.recipe.decision.files[1],
      message = problem,
    })
    self:drop_templates()
    for index = #self.waiting, 1, -1 do
      if self.waiting[index].start_method == method then
        table.remove(self.waiting, index):close()
      end
    end
    self:refill()
  end
end

---@private
function Kind:replace_template()
  local template, problem = errors.catch(templates.start, self.yard, self.recipe, self.quota)
  if not template then
    return self:step_down("template", problem and problem.message or "")
  end
  self.successor = template
  local warmth = template:await()
  if self.successor ~= template then
    return
  elseif warmth.problem then
    return self:step_down("template", warmth.problem)
  end
  self.successor = nil
  self:drop_templates()
  self.template = template
  self.recipe:watch_import_paths(warmth.import_paths)
  self:refill()
end

---@private
---@param sandbox pool.Sandbox
---@param template pool.Template?
function Kind:follow_warming(sandbox, template)
  local warmth = warming.await(sandbox, not self.has_warmed)
  local outcome = warmth.problem and sandbox.ended:wait()
  if not outcome then
    self.has_warmed = true
    self.recipe:watch_import_paths(warmth.import_paths)
  elseif
    sandbox.ready:wait()
    and outcome.stop_reason ~= "discarded"
    and outcome.stop_reason ~= "cancelled"
  then
    -- A template that has worked and is dead now only has to be replaced.
    if not (template and self.has_warmed) then
      self:step_down(template and "template" or "warm", warmth.problem)
    elseif template == self.template then
      self.has_warmed = false
      self:drop_templates()
    end
  elseif template and not self.has_warmed and outcome.failure then
    self:step_down("template", outcome.failure)
  end
end

---@private
---@param sandbox pool.Sandbox
---@param template pool.Template?
function Kind:replace_when_gone(sandbox, template)
  function sandbox.on_closed()
    if template then
      template:release()
    end
    if sandbox.is_taken then
      self:refill()
    end
  end
end

---@private
---@return table plan, integer? mould
function Kind:next_plan()
  local mould = self.mould and self.mould.id
  return mould and self.recipe.rest_of_plan or self.recipe.plan, mould
end

--- Does not wait.
---@param quota execution.Quota
---@return pool.Sandbox
function Kind:build_cold(quota)
  yards.check_descriptors()
  local plan, mould = self:next_plan()
  local sandbox = self.yard:build(plan, self.recipe.filter, quota, { mould = mould })
  sandbox.is_taken = true
  self:replace_when_gone(sandbox)
  return sandbox
end

---@private
---@return pool.Sandbox
function Kind:build_ahead()
  yards.check_descriptors(SPARE_DESCRIPTORS)
  local recipe, template, quota = self.recipe, self.template, self.quota
  local plan, mould = self:next_plan()
  local sandbox = template and template:fork(quota, plan, mould)
    or self.yard:build(plan, recipe.filter, quota, { mould = mould })
  sandbox.start_method = self.method
  self:replace_when_gone(sandbox, template)
  if self.method == "warm" then
    warming.begin(sandbox, recipe:warm_command("warm"), recipe)
  elseif self.method == "pooled" then
    warming.begin(sandbox, { type = "streams" }, recipe)
  end
  if self.method ~= "pooled" then
    task.start(self.follow_warming, self, sandbox, template)
  end
  return sandbox
end

---@private
function Kind:drop_dead()
  for index = #self.waiting, 1, -1 do
    if self.waiting[index].ended.values then
      table.remove(self.waiting, index):close()
    end
  end
end

--- Only demand leads here, so a kind that cannot be built is not tried over and over.
function Kind:refill()
  if self.is_closed or self.wanted == 0 or self.yard:is_full() then
    return
  end
  self.refill_timer:stop()
  self.mould = self.mould or self.recipe.mould_plan and self.yard:cast(self.recipe.mould_plan)
  self:drop_dead()
  local template = self.template
  if self.method == "template" and not self.successor then
    if not template or template.sandbox.ended.values or uv.now() - template.born_ms > TEMPLATE_LIFE_MS then
      task.start(self.replace_template, self)
    end
  end
  while #self.waiting < self.wanted and self:can_build_ahead() do
    local sandbox = errors.catch(self.build_ahead, self)
    if not sandbox then
      return
    end
    table.insert(self.waiting, sandbox)
  end
end

---@private
---@return boolean
function Kind:can_build_ahead()
  return self.method ~= "template" or self.template ~= nil and not self.template.sandbox.ended.values
end

---@param sandbox pool.Sandbox
---@return task.Future
function M.readiness_of(sandbox)
  return sandbox.start_method == "pooled" and sandbox.ready or sandbox.warm
end

--- Returns a sandbox that is ready or on its way there, unless only a cold start is left.
---@param quota execution.Quota
---@return pool.Sandbox?
function Kind:take(quota)
  self.quota, self.used_ms = quota, uv.now()
  self:drop_dead()
  local sandbox = table.remove(self.waiting, 1)
  if not (sandbox and M.readiness_of(sandbox).values) then
    self.wanted = math.min(self.wanted + 1, self.most)
  end
  if not self.refill_timer:is_active() then
    self.refill_timer:start(REFILL_DELAY_S * 1000, 0, function()
      self:refill()
    end)
  end
  if not sandbox and self.template and self:can_build_ahead() then
    self.yard:await_room()
    sandbox = self.template and errors.catch(self.build_ahead, self)
  end
  return sandbox
end

--- Adds to `counts`. A sandbox that is only wanted is as good as being prepared.
---@param counts {ready: integer, preparing: integer}
function Kind:count(counts)
  local ready = 0
  for _, sandbox in ipairs(self.waiting) do
    ready = ready + (M.readiness_of(sandbox).values and not sandbox.ended.values and 1 or 0)
  end
  counts.ready, counts.preparing = counts.ready + ready, counts.preparing + self.wanted - ready
end

--- Executions that are under way go on.
function Kind:close()
  self.is_closed = true
  self.refill_timer:close()
  for _, sandbox in ipairs(self.waiting) do
    sandbox:close()
  end
  self.waiting = {}
  if self.mould then
    self.mould:close()
  end
  self:drop_templates()
end

return M
