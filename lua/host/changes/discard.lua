--- One discard of chosen paths. The caller holds the locks, and the session is frozen.
local json = require("base.json")
local views = require("host.changes.view")

local M = {}

---@param paths string[]?
---@return string[]
local function as_text(paths)
  local texts = json.array()
  for index, path in ipairs(paths or {}) do
    texts[index] = json.repair(path)
  end
  return texts
end

---@param commit changes.Commit its `paths` are relative, and an empty one means all
---@return {discarded: string[], discarded_count: integer, unchanged: string[]}
function M.run(commit)
  local overlay, session = commit.overlay, commit.overlay.session
  if commit.options.reset and session then
    session.shell:kill_everything()
  end
  local request = views.add_session(overlay, overlay:scan_request())
  request.type, request.path = "discard", commit.options.paths
  commit.was_tried = true
  local answer = assert(commit.worker:call_on_mount(request, session, overlay.path))
  views.note(overlay, answer)
  return {
    discarded = as_text(answer["discarded[]"]),
    discarded_count = tonumber(answer.count),
    unchanged = as_text(answer["unchanged[]"]),
  }
end

return M
