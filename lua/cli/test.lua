--- `airlock test`: runs an app's specs with busted, in this process, with the helpers of `workbench.specs`.
local apps = require("app.loader")
local errors = require("base.errors")
local fixtures = require("workbench.specs.fixture")
local fs = require("base.fs")
local pathname = require("base.pathname")
local subcommand = require("cli.subcommand")
local uv = require("luv")

local M = {}

local EXIT_FAILED = 1
local SYSTEM_MODULES = ";/usr/share/lua/5.1/?.lua;/usr/share/lua/5.1/?/init.lua"
local HELPER = "airlock.helper"

---@return table
local function new_parser()
  local parser =
    subcommand.parser("test", "Runs spec/**/*_spec.lua of an app with busted. Exits with 1 if one fails.")
  parser:argument("app", "The app's directory or descriptor. Default: here."):argname("APP"):args("?")
  parser:option("--filter", "Only specs whose name has this text."):argname("TEXT")
  parser:option("--output", "One of busted's formats, such as TAP or junit."):argname("FORMAT")
  subcommand.add_shared_options(parser)
  return parser
end

--- Airlock itself loads no Lua from disk.
---@param name string
---@return function|string
local function find_on_disk(name)
  local path, message = package.searchpath(name, package.path .. SYSTEM_MODULES)
  return path and assert(loadfile(path)) or message --[[@as string]]
end

---@param path string
local function remove_tree(path)
  local status = uv.fs_lstat(path)
  for _, name in ipairs(status and status.type == "directory" and fs.list(path) or {}) do
    remove_tree(path .. "/" .. name)
  end
  os.remove(path)
end

---@param options table
---@return app.App
local function prepare(options)
  local app = apps.load(options.app or ".", { secrets_are_optional = true })
  if not uv.fs_stat(app.directory .. "/spec") then
    errors.raise("bad_input", "the app has no spec/ folder; `airlock init` shows what goes there")
  elseif not package.searchpath("busted.runner", package.path .. SYSTEM_MODULES) then
    errors.raise("unavailable", "this needs busted for Lua 5.1; on Debian, install lua-busted")
  end
  return app
end

---@param options table
---@return string[]
local function busted_arguments(options)
  -- Insulation would load Airlock's modules again for each file.
  local words = { "--no-auto-insulate", "--helper=" .. HELPER }
  words[#words + 1] = (options.json or options.output) and "--output=" .. (options.output or "json") or nil
  words[#words + 1] = options.filter and "--filter=" .. options.filter:gsub("%p", "%%%0") or nil
  return words
end

---@param app app.App
---@param options table
---@param scratch string
---@return integer status
local function run_busted(app, options, scratch)
  local descriptor, count = pathname.base_name(app.file), 0
  package.loaded.airlock = {
    app = function(settings)
      return require("workbench.specs.app").open(descriptor, scratch, settings)
    end,
  }
  package.preload[HELPER] = function()
    require("workbench.specs.assertions").register(require("luassert"))
    require("busted").subscribe({ "test", "end" }, function()
      count = count + 1
      fixtures.stop_all()
      return nil, true
    end)
  end
  table.insert(package.loaders, find_on_disk)
  assert(uv.chdir(app.directory))
  rawset(_G, "arg", busted_arguments(options))
  -- busted reports failure by raising nil.
  local passed, problem = pcall(function()
    require("busted.runner")({ standalone = false })
  end)
  if problem or passed and count == 0 then
    io.stderr:write("airlock: ", tostring(problem or "no spec was run"), "\n")
  end
  return passed and count > 0 and 0 or EXIT_FAILED
end

---@param arguments string[]
---@return integer status
function M.main(arguments)
  local app, options, scratch
  local status = subcommand.main(new_parser(), arguments, function(parsed)
    app, options = prepare(parsed), parsed
    scratch =
      errors.check("unavailable", uv.fs_mkdtemp(fs.absolute(uv.os_tmpdir()) .. "/airlock-test-XXXXXX"))
    return ""
  end)
  if status == 0 then
    status = run_busted(app, options, scratch)
    fixtures.stop_all()
    remove_tree(scratch)
  end
  return status
end

return M
