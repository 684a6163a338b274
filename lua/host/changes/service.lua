--- Diff, commit, undo and discard for a server's sessions: who waits for whom, and who has to be told
--- afterwards.
local commits = require("host.changes.commit")
local diffs = require("host.changes.diff")
local discards = require("host.changes.discard")
local errors = require("base.errors")
local inventories = require("host.changes.inventory")
local log = require("base.log")
local notes = require("host.changes.notes")
local overlays = require("host.changes.overlay")
local pathname = require("base.pathname")
local surveys = require("host.changes.survey")
local task = require("base.task")
local undos = require("host.changes.undo")
local uv = require("luv")
local workers = require("host.changes.worker")

local M = {}

---@class changes.ServiceParts
---@field sessions session.Registry
---@field spawner sandbox.Spawner?
---@field notes_directory native.Fd?

---@class changes.Service
---@field cannot_commit string? why
---@field private sessions session.Registry
---@field private spawner sandbox.Spawner
---@field package notes changes.Notes
---@field private committing table<string, task.Future> by workspace
---@field private diffing table<changes.DiffJob, true>
local Service = {}
Service.__index = Service

--- A workspace root that does not exist yet, or that is not read-only, can be committed to.
---@package
---@return string? problem
function Service:probe()
  local problem
  for _, root in ipairs(self.sessions.rules.workspace_roots) do
    local answer = workers.using(
      { spawner = self.spawner, layers = { source = root }, writes = true },
      function(worker)
        return worker:try({ type = "probe" })
      end
    )
    if answer.type == "done" or root == "/" or not uv.fs_stat(root) then
      return nil
    end
    problem = ("this server cannot commit to '%s': %s"):format(root, answer.text)
  end
  return problem
end

--- Finishes the commits that the last server left, so call it before any upper is removed or any client
--- served.
---@param parts changes.ServiceParts
---@return changes.Service
function M.start(parts)
  local service = setmetatable(
    { sessions = parts.sessions, spawner = parts.spawner, committing = {}, diffing = {} },
    Service
  )
  if parts.spawner and parts.notes_directory then
    service.notes = notes.new(parts.notes_directory, parts.spawner)
    service.notes:recover_all()
    service.cannot_commit = service:probe()
  else
    service.cannot_commit = parts.sessions.unavailable or "the state directory cannot record commits"
  end
  return service
end

---@private
---@param overlay changes.Overlay
---@param writes boolean
---@param body fun(worker: changes.Worker): any
---@return any
function Service:with_worker(overlay, writes, body)
  local function on_progress(progress)
    overlay:show_progress(progress)
  end
  local job = { spawner = self.spawner, layers = overlay, writes = writes, on_progress = on_progress }
  local worked, result = pcall(workers.using, job, body)
  overlay:show_progress(nil)
  if not worked then
    error(result, 0)
  end
  return result
end

--- Runs `body` with a function that asks the overlay's commit policy.
---@private
---@param overlay changes.Overlay
---@param body fun(ask: function): any
---@return any
function Service:with_policy(overlay, body)
  local live = overlay.session and not overlay.session.is_deleted and overlay.session
  local deployment = live and live.deployment:hold() or self.sessions.deployments:take()
  local worked, result = pcall(body, function(name, ...)
    return deployment.policies:ask(overlay.app, "commit", name, ...)
  end)
  deployment:release()
  return worked and result or error(result, 0)
end

--- The overlay is held while the worker reads it, and never while the worker waits for the client.
---@param overlay changes.Overlay
---@param options changes.DiffOptions
---@param send fun(diff: changes.Diff)
function Service:diff(overlay, options, send)
  local job, done = { overlay = overlay, has_read = task.future(), overtaking = {} }, task.future()
  local function on_progress(progress)
    if progress.phase == "waiting" then
      job.has_read:resolve()
    else
      overlay:show_progress(progress)
    end
  end
  local function run(worker)
    job.worker = worker
    send(self:with_policy(overlay, function(ask)
      job.ask = ask
      return diffs.prepare(job, options)
    end))
  end
  overlay:hold(false, function()
    self.diffing[job] = true
    task.start(function()
      done:resolve(
        pcall(workers.using, { spawner = self.spawner, layers = overlay, on_progress = on_progress }, run)
      )
      job.has_read:resolve()
    end)
    job.has_read:wait()
    overlay:show_progress(nil)
  end)
  local worked, problem = done:wait()
  self.diffing[job] = nil
  if not worked then
    error(problem, 0)
  end
end

--- An overlay keeps what it has seen of its layers until it is told to look again.
---@private
---@param commit changes.Commit
function Service:refresh(commit)
  local overlay, stale = commit.overlay, {}
  for _, session in ipairs(self.sessions:list()) do
    for _, workspace in ipairs(session.workspaces) do
      local is_own = session == overlay.session and workspace.path == overlay.path
      local is_other = not is_own
        and workspace.mode == "overlay"
        and pathname.overlap(workspace.source, overlay.source)
      if is_own and commit.was_tried or is_other and commit.wrote then
        stale[#stale + 1] = { session = session, path = workspace.path }
      end
    end
  end
  if #stale == 0 then
    return
  end
  workers.using(
    { spawner = self.spawner, layers = { source = overlay.source }, writes = true },
    function(worker)
      for _, mount in ipairs(stale) do
        local worked, problem =
          pcall(worker.call_on_mount, worker, { type = "refresh" }, mount.session, mount.path)
        if not worked then
          log.warn("overlay_stale", { session_id = mount.session.id, message = errors.message_of(problem) })
        end
      end
    end
  )
end

---@private
---@param workspace string?
---@return task.Future? other a commit in progress at, above or beneath it, or anywhere
function Service:commit_near(workspace)
  for other, done in pairs(self.committing) do
    if not workspace or pathname.overlap(other, workspace) then
      return done
    end
  end
end

---@private
---@param workspace string?
function Service:wait_for_commits(workspace)
  while self:commit_near(workspace) do
    self:commit_near(workspace):wait()
  end
end

---@private
---@param overlay changes.Overlay
---@param options changes.Options
---@param run fun(commit: changes.Commit): changes.Report
---@return changes.Report
function Service:commit_alone(overlay, options, run)
  local done = task.future()
  self:wait_for_commits(overlay.source)
  self.committing[overlay.source] = done
  local commit = { overlay = overlay, options = options, notes = self.notes }
  commit.reserve_bytes = self.sessions.disk and self.sessions.disk.reserve_bytes or 0
  for job in pairs(self.diffing) do
    job.overtaking[#job.overtaking + 1] = job.overlay.session_id == overlay.session_id and commit or nil
  end
  local end_survey
  commit.survey, end_survey = surveys.on_demand(self.spawner, overlay)
  local worked, answer = pcall(self.with_policy, self, overlay, function(ask)
    commit.ask = ask
    if self.notes then
      self.notes:require_finished(overlay.source)
    end
    return self:with_worker(overlay, true, function(worker)
      commit.worker = worker
      return run(commit)
    end)
  end)
  end_survey()
  local refreshed, problem = pcall(self.refresh, self, commit)
  if not refreshed then
    log.warn("overlay_stale", { session_id = overlay.session_id, message = errors.message_of(problem) })
  end
  self.committing[overlay.source] = nil
  done:resolve()
  return worked and answer or error(answer, 0)
end

--- Waits for the session's foreground runs and file calls, and for commits to the same files.
---@private
---@param overlay changes.Overlay
---@param options changes.Options
---@param abandoned task.Future if this resolves while it waits its turn, `run` is not called
---@param run fun(commit: changes.Commit): any
---@return any
function Service:run_paused(overlay, options, abandoned, run)
  local session = overlay.session
  local function with_lock()
    return overlay:hold(true, function()
      if abandoned.values then
        return nil
      elseif not session then
        return self:commit_alone(overlay, options, run)
      end
      return session.shell:while_frozen(function()
        return self:commit_alone(overlay, options, run)
      end)
    end)
  end
  if session then
    return session.shell:exclusive(with_lock)
  end
  return with_lock()
end

---@private
---@param overlay changes.Overlay
---@param options changes.Options
---@param abandoned task.Future
---@param run fun(commit: changes.Commit): changes.Report
---@return changes.Report?
function Service:write(overlay, options, abandoned, run)
  if self.cannot_commit then
    errors.raise("not_supported", self.cannot_commit)
  end
  local answer = self:run_paused(overlay, options, abandoned, run)
  if answer and not options.dry_run then
    local counts = answer.counts --[[@as table]]
    counts.session_id, counts.workspace = overlay.session_id, overlay.source
    log.info(run == undos.run and "commit_undone" or "committed", counts)
    overlay:note_change(true)
  end
  return answer
end

---@param overlay changes.Overlay
---@param options changes.Options
---@param abandoned task.Future
---@return changes.Report?
function Service:commit(overlay, options, abandoned)
  return self:write(overlay, options, abandoned, commits.run)
end

--- Takes back the last commit, and waits for the same things as one.
---@param overlay changes.Overlay
---@param dry_run boolean?
---@param abandoned task.Future
---@return changes.Report?
function Service:undo(overlay, dry_run, abandoned)
  return self:write(
    overlay,
    { strategy = "fail-on-conflict", paths = {}, dry_run = dry_run },
    abandoned,
    undos.run
  )
end

--- Drops the session's changes at and beneath `paths`. Waits for the same things as a commit.
---@param overlay changes.Overlay
---@param paths string[] relative; none means all, and ends the session's jobs
---@param abandoned task.Future
---@return table? answer
function Service:discard(overlay, paths, abandoned)
  local options = { strategy = "skip-existing", paths = paths[1] and paths or { "" }, reset = not paths[1] }
  local answer = self:run_paused(overlay, options, abandoned, discards.run)
  if answer then
    log.info(
      "discarded",
      { session_id = overlay.session_id, workspace = overlay.source, count = answer.discarded_count }
    )
    overlay:note_change()
  end
  return answer
end

---@private
---@param view changes.View
function Service:update_view(view)
  local overlay = view.overlay
  local job = { spawner = self.spawner, layers = { source = overlay.source }, writes = true }
  local git_times = workers.using(job, function(worker)
    return view:refresh(worker)
  end)
  if git_times and assert(overlay.session).shell:is_between_runs() then
    self:run_paused(overlay, { strategy = "skip-existing", paths = {} }, task.future(), function(commit)
      view:catch_up(commit.worker, git_times)
      return true
    end)
  end
end

---@class session.Session
---@field before_use fun()? for each run and file request to call first

--- For a session that has just been created. Does not wait.
---@param session session.Session
function Service:open(session)
  local inventories_ready = {}
  for index, workspace in ipairs(overlays.kept_by(session.request)) do
    inventories_ready[index] =
      inventories.start(self.spawner, overlays.find(self.sessions, session.id, workspace.path))
  end
  function session.before_use()
    for _, ready in ipairs(inventories_ready) do
      ready:wait()
    end
    for _, view in pairs(not session.dead_reason and session.views or {}) do
      local worked, problem = pcall(self.update_view, self, view)
      if not worked and not session.dead_reason then
        log.warn("overlay_stale", { session_id = session.id, message = errors.message_of(problem) })
      end
    end
  end
end

--- Returns when no commit is in progress.
function Service:stop()
  self.cannot_commit = "the server is stopping"
  self:wait_for_commits(nil)
end

return M
