--- `airlock session open`
local common = require("host.cli.session.common")
local failure = require("host.failure")
local output = require("host.cli.output")
local terminal = require("host.terminal")
local uv = require("luv")

local M = { summary = "Open a session over a workspace, and print its id" }

---@param parser table
function M.define(parser)
  parser:argument("workspace", "A directory that the server allows. Default: the current one."):args("?")
  parser:option("--mode", "overlay keeps changes aside (the default), rw writes through, ro is read-only.")
  parser:option("--profile", "Default: strict."):argname("NAME")
  parser:option("--app", "Whose profiles and policy apply. Default: the server's first app."):argname("ID")
  parser:flag("--no-net", "Leave only loopback.")
  parser:flag("--persist", "Keep an overlay's changes for a while after the session ends.")
  parser:option("--idle-timeout", "Close the session this long after its last run."):argname("SECONDS")
  parser:flag("--json", "Print the server's whole answer.")
end

--- The server makes a workspace that is missing, so the path need not exist.
---@param path string
---@return string
local function absolute(path)
  return uv.fs_realpath(path) or path:match("^/.*") or failure.check("bad_input", uv.cwd()) .. "/" .. path
end

---@param server cli.Client
---@param options table
function M.run(server, options)
  local body = {
    workspace = {
      path = absolute(options.workspace or "."),
      mode = options.mode,
      persist = options.persist and { enabled = true },
    },
    profile = options.profile,
    app = options.app,
    idle_timeout_seconds = common.seconds("--idle-timeout", options.idle_timeout),
  }
  if options.no_net then
    body.share_net = false
  end
  local created = server:request("POST", "/v1/isolated/session", body):json()
  if options.json then
    output.write(output.json_line(created))
  else
    output.write(created.session_id .. "\n")
    for _, warning in ipairs(created.warnings or {}) do
      io.stderr:write("airlock: ", terminal.harmless(warning), "\n")
    end
  end
end

return M
