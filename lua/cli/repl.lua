--- `airlock repl`: a Lua console. The user's code runs in this process, and the server gets only requests.
local commands = require("cli.repl.commands")
local connections = require("cli.repl.connection")
local console = require("cli.repl.console")
local display = require("cli.repl.display")
local errors = require("base.errors")
local state = require("base.state")
local subcommand = require("cli.subcommand")
local tables = require("base.tables")
local uv = require("luv")

local M = {}

local EPILOG = [[
It attaches to the server in the state directory, or works alone if none is running. Type help() to begin.

If standard input is not a terminal, it is a script:   echo 'sessions()' | airlock repl
Exit status of a script: 0; 1 after an error; 125 if the REPL could not start; 130 after Ctrl-C.]]

---@param arguments string[]
---@return table
local function parse(arguments)
  local parser = subcommand.parser("repl", "Inspects sessions and executions, and tries policy, from Lua.")
  parser:usage("Usage: airlock repl [options] [< SCRIPT]"):epilog(EPILOG)
  parser:flag("--attach", "Fail if no server is running.")
  parser:flag("--alone", "Leave a running server alone.")
  parser:option("--app", "Work alone, with this app. Repeatable."):argname("DIR"):count("*")
  subcommand.add_shared_options(parser)
  local options = subcommand.parse(parser, arguments)
  if options.attach and (options.alone or options.app[1]) then
    errors.raise("usage", "--attach uses the server's apps, so it cannot go with --alone or --app")
  end
  options.state = options.state or state.default_directory()
  return options
end

---@param connection repl.Connection
---@return string
local function greeting(connection)
  local apps = tables.map(connection:is_up() and connection:get("/control/status").apps or {}, "id")
  local with = apps[1] and ", with " .. table.concat(apps, ", ") or ""
  local where = connection.is_alone and "alone" or "attached to the server in " .. connection.state
  return ("Airlock, %s%s. Try help(). Tab completes, Ctrl-C interrupts, Ctrl-D leaves."):format(where, with)
end

---@param arguments string[]
---@return integer status
local function run(arguments)
  local options = parse(arguments)
  local is_interactive = uv.guess_handle(0) == "tty"
  display.configure(options.json)
  local connection = connections.open(options)
  local environment = commands.install(connection)
  local status
  if is_interactive then
    display.note(greeting(connection))
    status = console.interact(connection, environment)
  else
    status = console.run_script(connection, environment, io.stdin:read("*a") or "")
  end
  connection:close()
  return status
end

---@param arguments string[]
---@return integer status
function M.main(arguments)
  return subcommand.conclude(errors.catch(run, arguments))
end

return M
