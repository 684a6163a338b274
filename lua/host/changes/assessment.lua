--- Decides the fate of each change. A diff and a commit both do it this way, so that they agree.
local git_history = require("host.changes.git_history")
local git_index = require("host.changes.git_index")
local git_repositories = require("host.changes.git_repositories")
local git_settings = require("host.changes.git_settings")
local review = require("host.changes.review")
local selection = require("host.changes.selection")

local M = {}

---@class changes.Assessor
---@field overlay changes.Overlay
---@field worker changes.Worker whose scan the changes are from
---@field ask fun(name: string, ...): any, string? calls the commit policy
---@field survey fun(): changes.Survey
---@field only_looks boolean? for a diff

---@class changes.Assessment
---@field repositories changes.Repository[]
---@field git_indexes table<changes.Change, string|false>
---@field has_sha256_ids boolean?
---@field policy_problem string? which stops a commit, and not a diff

---@param assessor changes.Assessor
---@param changes changes.Change[] of which `selection.choose` has chosen
---@return changes.Assessment
function M.run(assessor, changes)
  if not changes[1] then
    return { repositories = {}, git_indexes = {} }
  end
  local worker, workspace = assessor.worker, assessor.overlay.source
  local layout = git_repositories.find(worker, changes)
  local settings = git_settings.read(worker, workspace, layout)
  settings:mark(changes)
  local git_indexes = git_index.reconcile(assessor, changes)
  local problem = review.run(
    { workspace = workspace, worker = worker, ask = assessor.ask, only_looks = assessor.only_looks },
    changes
  )
  git_history.guard(layout.repositories, changes, assessor)
  selection.close_over_dependencies(changes)
  return {
    repositories = layout.repositories,
    git_indexes = git_indexes,
    has_sha256_ids = settings.has_sha256_ids,
    policy_problem = problem,
  }
end

return M
