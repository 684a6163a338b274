--- What an execution puts in its evidence and in the audit, and when.
local crypto = require("native.crypto")
local errors = require("base.errors")
local inbox = require("store.inbox")
local json = require("base.json")

local M = {}

--- By decision, which a server uses again and again.
local profile_hashes = setmetatable({}, { __mode = "k" })

---@param execution execution.Execution
local function begin_evidence(execution)
  local request, decision = execution.request, execution.decision
  if not profile_hashes[decision] then
    local described = json.encode({ decision.profile, decision.filter }, { repair = true })
    profile_hashes[decision] =
      crypto.sha256(errors.check("bad_profile", described, "the profile is not plain data"))
  end
  execution.profile.sha256 = profile_hashes[decision]
  execution.evidence:begin({
    argv = request.argv,
    app = request.app.id,
    agent = request.agent,
    user = request.context.request.user,
    -- What policy decides by, so that the calls can be replayed.
    context = {
      request = request.context.request,
      client_policy = request.context.client_policy,
      disabled_tools = request.context.disabled_tools,
    },
    profile = { name = execution.profile.name, sha256 = execution.profile.sha256 },
    limits = decision.limits,
    contract = request.contract,
  }, execution.programs)
  if not (request.server and request.server.defers_evidence) then
    errors.check("evidence_failed", execution.evidence:flush())
  end
  execution.has_evidence = true
end

---@param execution execution.Execution
---@param result execution.Result?
---@return table
local function audit_record(execution, result)
  local request, record = execution.request, { execution_id = execution.id, mode = execution.mode }
  local identity = request.context.request
  record.app, record.agent, record.accounting = request.app.id, request.agent, request.context.accounting
  record.tenant, record.project, record.user = identity.tenant, identity.project, identity.user
  if result then
    record.status, record.code = result.status, result.error ~= json.null and result.error.code or nil
    local details = record.code and result.error.details or {}
    record.rule, record.rule_at = details.rule, details.rule_at
    record.wall_ms, record.tool_calls, record.tool_cost =
      result.usage.wall_ms, execution.calls.count, execution.calls.cost
  end
  execution.audit_record = record
  return record
end

--- Once before the program starts, so that a host that is killed leaves a trace, and once with the result.
---@param execution execution.Execution
---@param result execution.Result?
---@return true? written, string? message
local function add_to_audit(execution, result)
  local request, record = execution.request, audit_record(execution, result)
  if not request.server then
    return inbox.append(request.store.records, record)
  end
  local written = request.server.audit:append(record, not request.server.defers_audit)
  if request.server.defers_audit then
    return true
  end
  return written:wait()
end

---@param execution execution.Execution
function M.start(execution)
  errors.check("evidence_failed", add_to_audit(execution))
  begin_evidence(execution)
end

--- Ends the records of an execution without a server. What cannot be written makes it a failure.
---@param execution execution.Execution
---@param result_of fun(execution: execution.Execution): execution.Result
---@return execution.Result
function M.finish(execution, result_of)
  local result = result_of(execution)
  local function require_written(written, message)
    if not written then
      execution.failure = execution.failure or { code = "evidence_failed", message = message }
      result = result_of(execution)
    end
  end
  if execution.has_evidence then
    require_written(execution.evidence:finish(result))
  end
  require_written(add_to_audit(execution, result))
  return result
end

--- What a server does before its client gets the result. A refusal is kept too, so that its id always gives
--- the same answer.
---@param execution execution.Execution
---@param result execution.Result
---@param result_json string
---@return true? written, string? message
function M.settle(execution, result, result_json)
  local audit = execution.request.server.audit:append(audit_record(execution, result), true)
  local finished, problem = execution.evidence:finish(result, result_json)
  local audited, message = audit:wait()
  return finished and audited, problem or message
end

return M
