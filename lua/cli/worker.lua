--- `airlock worker`: the far end of the modes `docker` and `external`.
local errors = require("base.errors")
local modes = require("host.modes")
local process = require("native.process")
local spawners = require("sandbox.spawner")
local subcommand = require("cli.subcommand")
local task = require("base.task")
local terms = require("sandbox.external.terms")
local uv = require("luv")

local M = {}

local EXITS_BY_REASON = {
  usage = subcommand.EXIT_FAILED,
  upload_failed = terms.EXIT_UPLOAD_FAILED,
  snapshot_damaged = terms.EXIT_DAMAGED,
  repeated = terms.EXIT_REPEATED,
}

---@class cli.Worker: modes.Source
---@field station sandbox.Station?
---@field far_end remote.FarEnd?

---@param arguments string[]
---@return table options
local function parse(arguments)
  local parser = subcommand.parser(
    "worker",
    "Run one execution for another Airlock. A cluster's job runs this, and so does a supervisor container."
  )
  parser:argument("id", "The payload's id. Without one, the payload is on standard input."):args("?")
  parser:option("--engine", "The cluster that this is a task of.", "nomad"):choices({ "nomad" })
  parser:flag("--combined", "This container may build the sandbox itself.")
  parser:option("--state", "Has no effect: a worker keeps nothing."):argname("DIR")
  local options = subcommand.parse(parser, arguments)
  errors.check("usage", not options.id or options.id:find("^%x+$"), "the payload's id must be hexadecimal")
  return options
end

---@param worker cli.Worker
---@param has_privilege boolean
local function start_spawner(worker, has_privilege)
  if not has_privilege then
    worker.unavailable = "this container has no privilege to build a sandbox"
    return
  end
  local ids, directory = worker.station.ids or {}, uv.getuid() ~= 0 and worker.station.scratch or nil
  worker.spawner, worker.unavailable = spawners.start(
    { "/" },
    { first_pin = ids.gid, last_pin = ids.uid, user_directory = directory }
  )
end

---@param worker cli.Worker
---@param arguments string[]
local function work(worker, arguments)
  local options = parse(arguments)
  local station = options.id and require("sandbox.external.station").open(options.engine, options.id)
    or require("sandbox.docker.station").open()
  worker.station = station
  for _, name in ipairs({ "sigint", "sigterm" }) do
    local handle = assert(uv.new_signal())
    handle:start(name, function()
      station.cancelled:resolve()
    end)
    handle:unref()
  end
  worker.launch_executor = station.launch_executor
    and function(quota)
      return station:launch_executor(quota)
    end
  start_spawner(worker, options.id ~= nil or options.combined)
  errors.check("sandbox_failed", process.drop_privileges())
  worker.far_end = require("host.remote.worker").new(station, function(mode, tool)
    return modes.open(worker, mode, tool)
  end)
  worker.far_end:run()
end

---@param arguments string[]
---@return integer status
function M.main(arguments)
  local worker, problem = {}, nil
  task.start(function()
    problem = select(2, errors.catch(work, worker, arguments))
    if problem then
      io.stderr:write("airlock: ", problem.message, "\n")
    end
    for _, part in pairs({ worker.far_end, worker.spawner and worker.spawner.channel, worker.station }) do
      part:close()
    end
  end)
  uv.run()
  if worker.spawner then
    process.wait(worker.spawner.pid)
  end
  if not problem then
    return 0
  end
  local has_begun = worker.far_end and worker.far_end.execution
  return EXITS_BY_REASON[problem.code] or has_begun and subcommand.EXIT_FAILED or terms.EXIT_NOT_STARTED
end

return M
