--- The server of a REPL that works alone. Its arguments are the REPL's state directory, and then those of
--- `airlock serve`.
local serve = require("cli.serve")
local serve_options = require("cli.serve_options")
local subcommand = require("cli.subcommand")
local uv = require("luv")

local M = {}

--- The REPL holds the other end of standard input, so this ends however the REPL does.
---@param ending task.Future
local function end_with_the_repl(ending)
  local input = assert(uv.new_pipe(false))
  input:open(0)
  input:read_start(function()
    input:close()
    ending:resolve("the REPL has ended", 0)
  end)
end

---@param arguments string[]
---@return integer status
function M.main(arguments)
  return subcommand.run_until_done(function()
    local shared_state = table.remove(arguments, 1)
    local options = serve_options.parse(arguments)
    options.shared_state, options.listen, options.allow_workspace = shared_state, {}, { "/" }
    -- Looking at evidence must not expire any.
    options.retention = { max_days = math.huge, max_bytes = false }
    local server = serve.start(options)
    end_with_the_repl(server.ending)
    return server:run()
  end)
end

return M
