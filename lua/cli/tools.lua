--- `airlock tools`: what an agent can call, for a model's prompt.
local apps = require("app.loader")
local contexts = require("host.scope.context")
local errors = require("base.errors")
local json = require("base.json")
local output = require("cli.output")
local subcommand = require("cli.subcommand")
local supervisors = require("host.scope.supervisor")

local M = {}

---@return table
local function new_parser()
  local parser =
    subcommand.parser("tools", "Prints an agent's tools as typed Python, or with --json as JSON Schema.")
  parser:option("--app", "The app's directory or descriptor."):argname("DIR"):count(1)
  parser:option("--agent", "Default: main."):argname("ID")
  parser:option("--context", "Leave out what this context turns off."):argname("FILE")
  subcommand.add_shared_options(parser)
  return parser
end

---@param options table
---@return string
local function perform(options)
  local app, agent = apps.load(options.app, { secrets_are_optional = true }), options.agent or "main"
  apps.check_supported(app, apps.agent(app, agent))
  local context, supervisor = contexts.read(options.context), supervisors.new(app)
  local text = errors.finally(function()
    supervisor:retire()
  end, supervisor.describe, supervisor, agent, context)
  local catalogue = json.decode(text, { max_depth = 200 })
  local python = catalogue.python
  catalogue.python = nil
  return options.json and output.json_line(catalogue) or python
end

---@param arguments string[]
---@return integer status
function M.main(arguments)
  return subcommand.main(new_parser(), arguments, perform)
end

return M
