--- The shapes of `runtime.docker` and `runtime.external`.
local fields = require("app.fields")
local quote = require("app.problems").quote
local shape = require("app.shape")

local M = {}

---@class app.Docker
---@field image string?
---@field network string? of the supervisor's container

---@class app.External
---@field engine string?
---@field address string?
---@field token string? the name of a secret
---@field job string?
---@field namespace string?
---@field region string?
---@field ca_file string?
---@field cert_file string?
---@field key_file string?
---@field store string? a file:// URL
---@field s3 app.S3?
---@field start_timeout_s number?
---@field line integer

M.docker = shape.record({
  image = shape.text(function(text)
    return text:find("^%w[%w._/:@-]*$")
  end, "write an image's name, such as airlock:latest"),
  network = fields.text,
})

---@param s3 table the shape of a bucket
---@param absolute_path table
---@return table
function M.external(s3, absolute_path)
  return shape.record({
    engine = shape.one_of("engine", { "nomad" }),
    address = fields.http_url,
    token = fields.name,
    job = fields.name,
    namespace = fields.name,
    region = fields.name,
    ca_file = absolute_path,
    cert_file = absolute_path,
    key_file = absolute_path,
    store = shape.text(function(text)
      return text:find("^file:///.")
    end, "write file:///PATH; a bucket goes under 's3'"),
    s3 = s3,
    start_timeout_s = fields.seconds,
  }, {
    finish = function(record, lines, line, problems)
      record.line = line
      if lines.store and lines.s3 then
        problems:add(line, "'external' has two snapshot stores", "keep either 'store' or 's3'")
      end
    end,
  })
end

--- Never repeats the name, which may be a secret's value put in the wrong place.
---@param config table
---@param problems app.Problems
function M.check_secret_names(config, problems)
  local holders = { config.execution }
  for _, agent in pairs(config.agents or {}) do
    table.insert(holders, agent)
  end
  for _, holder in ipairs(holders) do
    local external = (holder.runtime or {}).external or {}
    local s3 = external.s3 or {}
    local names = { token = external.token, access_key = s3.access_key, secret_key = s3.secret_key }
    for key, name in pairs(names) do
      if not (config.secrets or {})[name] then
        problems:add(
          external.line,
          quote(key) .. " names no secret",
          "give the name of one under config.secrets"
        )
      end
    end
  end
end

return M
