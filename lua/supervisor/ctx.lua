--- The `ctx` that a Lua tool gets. Most calls use little of it, so each part is made when it is first used.
local crypto = require("native.crypto")
local json = require("base.json")
local scheduler = require("supervisor.scheduler")
local secrets = require("supervisor.secrets")

local M = {}

M.CRYPTO = { sha256 = crypto.sha256, hmac_sha256 = crypto.hmac_sha256 }

--- A tool can be paused anywhere, and another must not find a module half loaded.
---@param name string
---@return table
local function part_module(name)
  local module = "supervisor.ctx." .. name
  return type(package.loaded[module]) == "table" and package.loaded[module]
    or scheduler.wait(function()
      return require(module)
    end)
end

---@type table<string, fun(scope: supervisor.Scope, call: supervisor.Call): any>
local PARTS = {}

function PARTS.secret(scope)
  return function(name)
    return scope.app.secrets[name] or error("the descriptor has no secret '" .. tostring(name) .. "'", 2)
  end
end

function PARTS.with_secrets(scope)
  return function(text)
    return secrets.fill(text, scope.app.secrets)
  end
end

function PARTS.log(scope, call)
  return function(value)
    scope.recorder:log(call.tool_id, M.log_text(value))
  end
end

function PARTS.emit(scope, call)
  return function(kind, data)
    scheduler.wait(function()
      scope:side_files():emit(call, kind, data)
    end)
  end
end

function PARTS.delta(scope, call)
  return function(text, marker)
    scheduler.wait(function()
      scope:side_files():delta(call, text, marker)
    end)
  end
end

function PARTS.http()
  return part_module("http").new()
end

function PARTS.smtp()
  return { send = part_module("smtp").send }
end

function PARTS.files(scope)
  return part_module("files").new(scope)
end

function PARTS.kv(scope)
  return part_module("kv").new(scope)
end

function PARTS.storage(scope)
  local app, storages = scope.app, part_module("storage")
  app.storage = app.storage or storages.new(app.storage_directory)
  return app.storage
end

---@param value any
---@return string
function M.log_text(value)
  return type(value) == "table" and json.encode(value) or tostring(value)
end

---@param scope supervisor.Scope
---@param call supervisor.Call
---@return tools.Context
function M.new(scope, call)
  local function make_part(ctx, name)
    ctx[name] = PARTS[name] and PARTS[name](scope, call)
    return rawget(ctx, name)
  end
  return setmetatable({
    identity = scope.shown_context.request,
    app_call = scope.shown_context.app_call,
    call_id = call.id,
    config = call.tool.config,
    crypto = M.CRYPTO,
    sleep = scheduler.sleep,
  }, { __index = make_part })
end

return M
