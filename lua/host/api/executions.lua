--- The routes that run, describe and cancel executions.
local errors = require("host.api.errors")
local json = require("host.json")
local orders = require("host.served.order")

local M = {}

local BASE = "/v1/executions"
local JSON = { ["Content-Type"] = "application/json" }

---@param context api.Context
---@return api.Route[]
function M.routes(context)
  local service = context.executions

  local function find(request)
    return service.registry:find(request.params.id)
      or errors.raise(404, "EXECUTION_NOT_FOUND", "there is no such execution")
  end

  local function create(request)
    local job = service:submit(orders.parse(request:json()))
    request:reply_text(200, job:await_for(request.gone), JSON)
  end

  local function list(request)
    local rows = json.array()
    for index, job in ipairs(service.registry:list()) do
      rows[index] = job:summary()
    end
    request:reply(200, { executions = rows })
  end

  local function describe(request)
    local job = find(request)
    request:reply_text(200, job.result_json or assert(json.encode(job:summary())), JSON)
  end

  local function cancel(request)
    local job = find(request)
    job:cancel()
    request:reply_text(200, job.done:wait(), JSON)
  end

  return {
    { method = "POST", path = BASE, handler = create },
    { method = "GET", path = BASE, handler = list },
    { method = "GET", path = BASE .. "/{id}", handler = describe },
    { method = "DELETE", path = BASE .. "/{id}", handler = cancel },
  }
end

return M
