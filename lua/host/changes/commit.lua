--- One commit, from the scan to the answer. The caller holds the locks, and the session is frozen.
local buffer = require("string.buffer")
local errors = require("host.errors")
local git_index = require("host.changes.git_index")
local json = require("host.json")
local log = require("host.log")
local paced = require("host.changes.paced")
local reports = require("host.changes.report")
local review = require("host.changes.review")
local selection = require("host.changes.selection")
local views = require("host.changes.view")
local workers = require("host.changes.worker")

local M = {}

local MOST_CONFLICTS_LISTED = 10000
local UNRECORDED = "the commit is complete, but the upper has no record of it, so the next one could undo "
  .. "later edits in the workspace; commit again now, with a reset if the upper is full"

---@class changes.Options
---@field strategy "overwrite"|"skip-existing"|"fail-on-conflict"
---@field paths string[] relative
---@field dry_run boolean?
---@field reset boolean?

---@class changes.Commit
---@field overlay changes.Overlay
---@field options changes.Options
---@field worker changes.Worker
---@field notes changes.Notes
---@field reserve_bytes number what must stay free on the disk of the uppers
---@field ask fun(name: string, ...): any, string? calls the commit policy
---@field wrote boolean? set once the workspace may have changed
---@field was_tried boolean? set once the upper and its ledger may have

---@param worker changes.Worker
---@return changes.Change[]
local function list_changes(worker)
  local changes, from = {}, "0"
  while from do
    local batch = worker:call({ type = "list", from = from })
    for row, path in ipairs(batch["path[]"] or {}) do
      changes[#changes + 1] = {
        index = tonumber(batch["index[]"][row]),
        parent = tonumber(batch["parent[]"][row]),
        path = path,
        change = batch["change[]"][row],
        type = batch["kind[]"][row],
        mode = batch["change[]"][row] ~= "deleted" and tonumber(batch["mode[]"][row]) or nil,
        was_directory = batch["was_directory[]"][row] == "1",
        conflicts = batch["conflicts[]"][row] == "1",
        refusal = batch["refusal[]"][row] ~= "" and batch["refusal[]"][row] or nil,
      }
    end
    from = batch.next
  end
  return changes
end

---@param paths string[]
local function refuse_conflicts(paths)
  local shown = json.array()
  for index = 1, math.min(#paths, MOST_CONFLICTS_LISTED) do
    shown[index] = json.repair(paths[index])
  end
  local others = #paths > 1 and (" and %d more"):format(#paths - 1) or ""
  local message = "'%s'%s changed both in the session and in the workspace; nothing was written"
  errors.raise(
    409,
    "CONFLICT",
    message:format(shown[1], others),
    { conflicts = shown, conflict_count = #paths }
  )
end

---@param changes changes.Change[]
---@param node_count integer
---@return string marks a "1" at the index of each change that is written
local function marks_of(changes, node_count)
  local marks = buffer.new(node_count)
  for _, change in paced.forwards(changes) do
    marks:put(("0"):rep(change.index - #marks), selection.is_written(change) and "1" or "0")
  end
  return marks:put(("0"):rep(node_count - #marks)):get()
end

---@class changes.Plan
---@field changes changes.Change[]
---@field taken string for the worker's "apply"
---@field writes boolean
---@field has_redirects boolean
---@field unchanged string[] the chosen paths that hold no change
---@field git_indexes table<changes.Change, string|false>

---@param commit changes.Commit
---@return changes.Plan
local function make_plan(commit)
  local worker, options = commit.worker, commit.options
  local scan = worker:call(commit.overlay:scan_request())
  local changes = list_changes(worker)
  commit.overlay:show_progress({ phase = "reviewing", done = 0, total = 0 })
  local unchanged = selection.choose(changes, options.paths, options.strategy)
  local git_indexes = git_index.reconcile(commit, changes)
  review.run({ workspace = commit.overlay.source, worker = worker, ask = commit.ask }, changes)
  selection.close_over_dependencies(changes)
  local conflicts = options.strategy == "fail-on-conflict" and selection.conflicts(changes) or {}
  if #conflicts > 0 then
    refuse_conflicts(conflicts)
  end
  local taken = marks_of(changes, tonumber(scan.count) --[[@as integer]])
  local writes = taken:find("1", 1, true) ~= nil
  return {
    changes = changes,
    taken = taken,
    writes = writes,
    has_redirects = scan.redirects ~= nil,
    unchanged = unchanged,
    git_indexes = git_indexes,
  }
end

---@param commit changes.Commit
---@param plan changes.Plan
---@param resets boolean
---@return boolean settled whether the upper has been brought up to date as well
---@return string? warning
local function apply(commit, plan, resets)
  local overlay = commit.overlay
  commit.wrote, commit.was_tried = plan.writes, true
  local request = {
    type = "apply",
    taken = plan.taken,
    reset = resets,
    overwrite = commit.options.strategy == "overwrite",
    reserve = commit.overlay.upper and ("%.0f"):format(commit.reserve_bytes),
  }
  local answer = workers.with_mount(
    views.add_session(overlay, request),
    overlay.session,
    overlay.path,
    function()
      return plan.writes and commit.notes:apply(overlay, commit.worker, request)
        or commit.worker:call(request)
    end
  ) --[[@as table]]
  views.note(overlay, answer, plan.changes)
  if answer.unsettled then
    log.warn("commit_not_recorded", { session_id = commit.overlay.session_id, message = answer.unsettled })
  end
  local is_settled, warnings = answer.ending == "applied" and not answer.unsettled, {}
  warnings[1] = not is_settled and UNRECORDED or nil
  warnings[#warnings + 1] = answer.no_backup and "this commit cannot be undone: " .. answer.no_backup
  return is_settled, warnings[1] and json.repair(table.concat(warnings, "; "))
end

---@param commit changes.Commit
---@return changes.Report
function M.run(commit)
  local overlay, worker, session = commit.overlay, commit.worker, commit.overlay.session
  worker:call({ type = "probe" })
  local plan = make_plan(commit)
  if commit.options.dry_run then
    return reports.of(plan.changes, plan.unchanged, {})
  end
  if plan.has_redirects and (plan.writes or commit.options.reset) then
    worker:call_on_mount({ type = "flatten" }, session, overlay.path)
    plan = make_plan(commit)
  end
  -- A download in progress keeps part of the overlay in use, and it could not be made to forget that part.
  local resets = commit.options.reset and not (session and session.transfers > 0) or false
  if resets and session then
    session.shell:kill_everything()
  end
  local is_settled, warning = apply(commit, plan, resets)
  git_index.remember(overlay, plan.git_indexes)
  return reports.of(plan.changes, plan.unchanged, { upper_reset = is_settled and resets, warning = warning })
end

return M
