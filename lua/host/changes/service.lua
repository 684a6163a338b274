--- Diff, commit and undo for a server's sessions: who waits for whom, and who has to be told afterwards.
local commits = require("host.changes.commit")
local errors = require("host.errors")
local fs = require("host.fs")
local log = require("host.log")
local notes = require("host.changes.notes")
local task = require("host.task")
local undos = require("host.changes.undo")
local uv = require("luv")
local workers = require("host.changes.worker")

local M = {}

---@class changes.ServiceParts
---@field sessions session.Registry
---@field spawner backend.Spawner?
---@field notes_directory native.Fd?

---@class changes.Service
---@field cannot_commit string? why
---@field private sessions session.Registry
---@field private spawner backend.Spawner
---@field package notes changes.Notes
---@field private committing table<string, task.Future> by workspace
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
  local service =
    setmetatable({ sessions = parts.sessions, spawner = parts.spawner, committing = {} }, Service)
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

--- Scans, and hands the diff worker and its answer to `send`.
---@param overlay changes.Overlay
---@param format string
---@param send fun(worker: changes.Worker, scan: table)
function Service:diff(overlay, format, send)
  overlay:hold(false, function()
    self:with_worker(overlay, false, function(worker)
      send(worker, worker:call(overlay:scan_request(format)))
    end)
  end)
end

--- An overlay keeps what it has seen of its layers until it is told to look again. From a commit on, earlier
--- work on the host no longer counts as a conflict, so the session must not go on from older files.
---@private
---@param commit changes.Commit
function Service:refresh(commit)
  local overlay, stale = commit.overlay, {}
  for _, session in ipairs(self.sessions:list()) do
    for _, workspace in ipairs(session.workspaces) do
      local is_own = session == overlay.session and workspace.path == overlay.path
      local is_other = not is_own
        and workspace.mode == "overlay"
        and fs.overlap(workspace.source, overlay.source)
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
        local worked, problem = pcall(worker.call_on_mount, worker, "refresh", mount.session, mount.path)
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
    if not workspace or fs.overlap(other, workspace) then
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
  local live = overlay.session and not overlay.session.is_deleted and overlay.session
  local deployment = live and live.deployment:hold() or self.sessions.deployments:take()
  function commit.ask(name, ...)
    return deployment.policies:ask(overlay.app, "commit", name, ...)
  end
  local worked, answer = pcall(function()
    self.notes:require_finished(overlay.source)
    return self:with_worker(overlay, true, function(worker)
      commit.worker = worker
      return run(commit)
    end)
  end)
  deployment:release()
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
---@param abandoned task.Future if this resolves while the commit waits its turn, it is not made
---@param run fun(commit: changes.Commit): changes.Report
---@return changes.Report?
function Service:write(overlay, options, abandoned, run)
  if self.cannot_commit then
    errors.raise(503, "NOT_SUPPORTED", self.cannot_commit)
  end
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
  local answer
  if session then
    answer = session.shell:exclusive(with_lock)
  else
    answer = with_lock()
  end
  if answer and not options.dry_run then
    local counts = answer.counts --[[@as table]]
    counts.session_id, counts.workspace = overlay.session_id, overlay.source
    log.info(run == undos.run and "commit_undone" or "committed", counts)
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

--- Returns when no commit is in progress.
function Service:stop()
  self.cannot_commit = "the server is stopping"
  self:wait_for_commits(nil)
end

return M
