--- `airlock check`: every error in an app or a profile at once, and warnings of what is risky.
local checking = require("workbench.check.app")
local contexts = require("host.scope.context")
local errors = require("base.errors")
local fs = require("base.fs")
local json = require("base.json")
local output = require("cli.output")
local pathname = require("base.pathname")
local state = require("base.state")
local subcommand = require("cli.subcommand")
local terminal = require("base.terminal")
local uv = require("luv")

local M = {}

local EXIT_FOUND = 1

---@return table
local function new_parser()
  local description =
    "Reports every error in an app or a profile, and warns of risks. Exits with 1 on an error."
  local parser = subcommand.parser("check", description)
  parser
    :argument("target", "A directory, a descriptor or a .lua file. Default: here.")
    :argname("APP|PROFILE")
    :args("?")
  parser:flag("--strict", "Exit with 1 on a warning too.")
  parser:flag("--servers", "Start or contact MCP servers, to check the names of their tools.")
  parser:option("--context", "What to ask a profile that is a function with."):argname("FILE")
  subcommand.add_shared_options(parser)
  return parser
end

---@param options table
---@return checking.Report
local function check(options)
  local target = options.target or "."
  local settings = { state = options.state or state.default_directory(), servers = options.servers }
  settings.context = contexts.read(options.context)
  settings.context.request.user = settings.context.request.user or "someone"
  local status, problem = uv.fs_stat(target)
  if not status and require("app.confined.shipped").text("profiles/" .. target .. ".lua") then
    return checking.profile(target, nil, settings)
  end
  errors.check("bad_input", status, problem and fs.describe("check", target, problem))
  if status.type == "directory" and not uv.fs_stat(target .. "/app.yaml") then
    local advice = uv.fs_stat(target .. "/app.yml") and "rename its app.yml" or "`airlock init` starts one"
    errors.raise("bad_input", "'" .. target .. "' is not an app, since it has no app.yaml; " .. advice)
  elseif status.type == "directory" or not target:lower():find("%.lua$") then
    return checking.app(target, settings)
  end
  local folder = pathname.parent(target)
  local above = folder == "." and ".." or pathname.parent(folder)
  local folder_name = uv.fs_stat(above .. "/app.yaml") and pathname.base_name(fs.absolute(folder))
  if folder_name and (" tools policy seccomp services lib "):find(" " .. folder_name .. " ", 1, true) then
    return checking.app(above, settings)
  end
  return checking.profile(target, folder_name == "profiles" and above or nil, settings)
end

---@param count integer
---@param noun string
---@return string
local function counted(count, noun)
  return count == 0 and "no " .. noun .. "s" or terminal.count(count, noun)
end

---@param options table
---@return string text, integer? status
local function perform(options)
  local report, lines, counts = check(options), {}, { error = 0, warning = 0 }
  for index, found in ipairs(report.findings) do
    counts[found.severity] = counts[found.severity] + 1
    lines[index] = ("%s:%d: %s: %s\n"):format(found.file, found.line, found.severity, found.message)
  end
  local is_ok = counts.error == 0 and not (options.strict and counts.warning > 0)
  local status = not is_ok and EXIT_FOUND or nil
  if options.json then
    local findings, unchecked = json.array(report.findings), json.array(report.unchecked)
    return output.json_line({ ok = is_ok, findings = findings, unchecked_servers = unchecked }), status
  end
  lines[#lines + 1] = counted(counts.error, "error") .. ", " .. counted(counts.warning, "warning")
  if counts.error == 0 and report.tools > 0 then
    lines[#lines + 1] = (" (%s, %s)"):format(
      counted(report.profiles, "profile"),
      counted(report.tools, "allowed tool")
    )
  end
  if report.unchecked[1] then
    lines[#lines + 1] = "\n--servers would also check the tools of: " .. table.concat(report.unchecked, ", ")
  end
  return terminal.printable(table.concat(lines)) .. "\n", status
end

---@param arguments string[]
---@return integer status
function M.main(arguments)
  return subcommand.main(new_parser(), arguments, perform)
end

return M
