--- Where the mode `external` runs: the descriptor's settings, filled in from secrets and the environment.
local errors = require("base.errors")

local M = {}

local DEFAULT_ENGINE, DEFAULT_START_TIMEOUT_S = "nomad", 120

---@class external.Place: errand.Place
---@field settings table
---@field store external.Store

---@param name string
---@return string?
local function variable(name)
  return os.getenv(name) ~= "" and os.getenv(name) or nil
end

---@param configured app.External
---@param secrets table<string, string>
---@return external.Store
local function store_of(configured, secrets)
  if configured.s3 then
    local keys =
      { access_key = secrets[configured.s3.access_key], secret_key = secrets[configured.s3.secret_key] }
    for key, value in pairs(configured.s3) do
      keys[key] = keys[key] or value
    end
    return { s3 = keys }
  end
  local directory = (configured.store or variable("AIRLOCK_SNAPSHOT_STORE") or ""):match("^file://(/.-)/*$")
  local advice = "the mode external needs a snapshot store: runtime.external.s3, or file:///PATH in "
    .. "runtime.external.store or AIRLOCK_SNAPSHOT_STORE"
  return { directory = errors.check("unavailable", directory, advice) }
end

---@param configured app.External
---@param secrets table<string, string>
---@return external.Place
function M.place(configured, secrets)
  local settings = { engine = DEFAULT_ENGINE, start_timeout_s = DEFAULT_START_TIMEOUT_S }
  for key, value in pairs(configured) do
    settings[key] = key ~= "s3" and value or nil
  end
  settings.token = configured.token and secrets[configured.token]
  for key, name in pairs(require("sandbox.external.engines." .. settings.engine).VARIABLES) do
    settings[key] = settings[key] or variable(name)
  end
  local store = store_of(configured, secrets)
  local s3 = store.s3 or {}
  local name = ("%s "):rep(8):format(
    settings.address,
    settings.region,
    settings.namespace,
    settings.job,
    store.directory,
    s3.endpoint,
    s3.bucket,
    s3.prefix
  )
  return { remover = "sandbox.external.backend", name = name, settings = settings, store = store }
end

return M
