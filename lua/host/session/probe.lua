--- Finds out whether sessions work on this machine, by building one.
local builders = require("host.session.builder")
local crypto = require("native.crypto")
local filters = require("host.session.filter")
local sessions = require("host.session.session")
local specs = require("host.session.spec")

local M = {}

---@class session.Findings
---@field problem string? why sessions do not work
---@field controls_missing string[]
---@field filter_sha256 string?

---@param registry session.Registry
---@param workspace string an empty directory that the spawner's ceiling allows
---@param upper string? a name beneath the upper root, to try an upper on disk
---@return session.Findings
function M.run(registry, workspace, upper)
  local rules = setmetatable(
    { workspace_roots = { workspace }, closed_paths = {} },
    { __index = registry.rules }
  )
  local worked, findings = pcall(function()
    local spec = specs.parse({ workspace = { path = workspace }, share_net = false })
    spec.is_probe = true
    local blueprint = builders.design(spec, rules, registry.deployments.current.policies)
    blueprint.spec.workspaces[1].upper = upper
    local session = sessions.start("probe", blueprint, registry.builder:build(blueprint))
    local answer = session:file_call({ type = "directory", path = workspace:sub(2) .. "/written" })
    local problem = session.dead_reason
      or answer.text and "a session cannot write to its workspace: " .. answer.text
    session:stop("the probe is over")
    session.gone:wait()
    session.deleted:resolve()
    return {
      problem = problem,
      controls_missing = session.controls_missing,
      filter_sha256 = crypto.sha256(filters.compile(blueprint.decision.filter, false)),
    }
  end)
  if worked then
    return findings
  end
  return {
    problem = type(findings) == "table" and findings.message or tostring(findings),
    controls_missing = {},
  }
end

return M
