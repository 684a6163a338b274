--- `airlock doctor`: what this machine gives a sandbox, and how to get the rest.
local checkup = require("host.session.checkup")
local json = require("base.json")
local log = require("base.log")
local output = require("cli.output")
local state = require("base.state")
local subcommand = require("cli.subcommand")

local M = {}

local EXIT_UNUSABLE = 1

---@param findings session.Finding[]
---@return string
local function describe(findings)
  local lines = {}
  for _, finding in ipairs(findings) do
    lines[#lines + 1] = ("%-9s %-17s %s"):format(finding.status, finding.control, finding.description)
    lines[#lines + 1] = finding.cause and "          why: " .. finding.cause
    lines[#lines + 1] = finding.fix and "          fix: " .. finding.fix
  end
  return table.concat(lines, "\n") .. "\n"
end

---@param arguments string[]
---@return integer status
function M.main(arguments)
  local parser =
    subcommand.parser("doctor", "Build a real sandbox, and list each control as present or missing.")
  parser:epilog("Exit status: 0 if sandboxes can be built, even without some controls; otherwise 1.")
  subcommand.add_shared_options(parser)
  return subcommand.main(parser, arguments, function(options)
    log.is_quiet = true
    local findings = checkup.run(state.prepare(options.state))
    local is_usable = findings[1].status == "present"
    local text = options.json and output.json_line({ usable = is_usable, controls = json.array(findings) })
      or describe(findings)
    return text, not is_usable and EXIT_UNUSABLE or nil
  end)
end

return M
