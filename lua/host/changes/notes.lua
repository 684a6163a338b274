--- Commits that may be unfinished. A note in the state directory names a workspace from before its stage is
--- made until after it is gone, so that the next start knows where to look.
local crypto = require("native.crypto")
local durable = require("host.durable")
local errors = require("host.errors")
local fs = require("host.fs")
local json = require("host.json")
local log = require("host.log")
local task = require("host.task")
local uv = require("luv")
local workers = require("host.changes.worker")

local M = {}

local FORMAT = 1
local STAGE_PREFIX = ".airlock-commit-"

---@class changes.Note
---@field id string
---@field stage string a name at the top of the workspace
---@field workspace string

---@class changes.Notes
---@field private directory native.Fd
---@field private spawner backend.Spawner
---@field private unfinished table<changes.Note, true>
local Notes = {}
Notes.__index = Notes

---@param directory native.Fd
---@param spawner backend.Spawner
---@return changes.Notes
function M.new(directory, spawner)
  return setmetatable({ directory = directory, spawner = spawner, unfinished = {} }, Notes)
end

---@param id string
---@param workspace string
---@return changes.Note
local function note_of(id, workspace)
  return { id = id, stage = STAGE_PREFIX .. id, workspace = workspace }
end

---@param workspace string
---@return changes.Note
function Notes:add(workspace)
  local note = note_of(crypto.random_hex(8), workspace)
  local text = assert(json.encode({ format = FORMAT, workspace = workspace }, { bytes = true }))
  local saved, problem = durable.save(self.directory, note.id .. ".json", text .. "\n")
  if not saved then
    errors.unavailable("cannot record the commit in the state directory: " .. problem)
  end
  return note
end

---@param note changes.Note
function Notes:remove(note)
  self.unfinished[note] = nil
  task.await_fs(uv.fs_unlink, self.directory:path() .. "/" .. note.id .. ".json")
end

--- Takes a commit to one of its two ends. If that fails, the note stays.
---@param note changes.Note
---@return "applied"|"undone"|nil ending, string? problem
function Notes:recover(note)
  local job = { spawner = self.spawner, layers = { source = note.workspace }, writes = true }
  local worked, answer = pcall(workers.using, job, function(worker)
    return worker:call({ type = "recover", stage = note.stage })
  end)
  if worked and answer.ending ~= "stuck" then
    log.info(
      "commit_recovered",
      { workspace = note.workspace, ending = answer.ending, message = answer.text }
    )
    self:remove(note)
    return answer.ending
  end
  self.unfinished[note] = true
  local problem = worked and answer.text or errors.message_of(answer)
  log.error("commit_unfinished", { workspace = note.workspace, stage = note.stage, message = problem })
  return nil, problem
end

--- Raises if an earlier commit to that directory, or above or beneath it, still cannot be finished.
---@param workspace string
function Notes:require_finished(workspace)
  local related = {}
  for note in pairs(self.unfinished) do
    related[#related + 1] = fs.overlap(note.workspace, workspace) and note or nil
  end
  for _, note in ipairs(related) do
    local ending, problem = self:recover(note)
    if not ending then
      errors.unavailable(("an earlier commit to '%s' is unfinished: %s"):format(note.workspace, problem))
    end
  end
end

--- At start.
function Notes:recover_all()
  for _, name in ipairs(fs.list(self.directory:path()) or {}) do
    local path, id = self.directory:path() .. "/" .. name, name:match("^(%x+)%.json$")
    local text = id and fs.read(path, 64 * 1024)
    local fields = text and json.decode(text, { bytes = true })
    if json.type(fields) == "object" and fields.format == FORMAT and type(fields.workspace) == "string" then
      self:recover(note_of(id, fields.workspace))
    elseif name:sub(-#durable.DRAFT_SUFFIX) == durable.DRAFT_SUFFIX then
      task.await_fs(uv.fs_unlink, path)
    else
      log.error("commit_note_left_alone", { name = name, message = "it is damaged or of a later format" })
    end
  end
end

return M
