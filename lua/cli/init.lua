--- `airlock init`: writes a small working app, and the definitions that let an editor complete its keys.
local bundle = require("native.bundle")
local errors = require("base.errors")
local fd = require("native.fd")
local fs = require("base.fs")
local json = require("base.json")
local output = require("cli.output")
local pathname = require("base.pathname")
local subcommand = require("cli.subcommand")
local uv = require("luv")

local M = {}

local TEMPLATE, DEFINITIONS_FOLDER, EDITOR_SETTINGS = "text/template/", ".airlock/", ".luarc.json"
local DIRECTORY_MODE, FILE_MODE = tonumber("777", 8), tonumber("666", 8)
local NEXT_STEPS = [[

Next:
  airlock run --app %s %s
  airlock explain --app %s
  airlock check %s
  airlock test %s
]]

---@return table
local function new_parser()
  local parser =
    subcommand.parser("init", "Starts an app with a profile, a tool, a spec and editor settings.")
  parser:argument("directory", "Made if need be. No file of yours is overwritten."):argname("DIR")
  parser:flag("--editor", "Write only the editor's files: for an existing app, or after an upgrade.")
  subcommand.add_shared_options(parser)
  return parser
end

---@param options table
---@return table<string, string> contents, string[] names
local function choose_files(options)
  local contents = { [DEFINITIONS_FOLDER .. "types.lua"] = bundle.read("text/build/definitions.lua") }
  for _, name in ipairs(bundle.names(TEMPLATE)) do
    contents[name] = (not options.editor or name:find("^%.")) and bundle.read(TEMPLATE .. name) or nil
  end
  local names, taken = {}, {}
  for name in pairs(contents) do
    local is_kept = not name:find(DEFINITIONS_FOLDER, 1, true)
      and uv.fs_lstat(options.directory .. "/" .. name)
    table.insert(is_kept and (name == EDITOR_SETTINGS and {} or taken) or names, name)
  end
  table.sort(names)
  table.sort(taken)
  if taken[1] then
    local message =
      "'%s' already has %s, so nothing was written; to add only the editor's files, use --editor"
    errors.raise("bad_input", message:format(options.directory, table.concat(taken, ", ")))
  end
  return contents, names
end

--- It belongs to the directory's owner, so that `sudo airlock init` leaves nothing that only root can change.
---@param path string
---@param text string
local function write(path, text)
  local directory = errors.check("bad_input", fs.open_directory(pathname.parent(path), DIRECTORY_MODE, true))
  local own_path, owner =
    directory:path() .. "/" .. pathname.base_name(path), assert(uv.fs_stat(directory:path()))
  uv.fs_unlink(own_path)
  local number, problem = uv.fs_open(own_path, "wx", FILE_MODE)
  local file = fd.adopt(errors.check("bad_input", number, problem and fs.describe("create", path, problem)))
  uv.fs_lchown(own_path, owner.uid, owner.gid)
  local written, message = file:write(text)
  file:close()
  errors.check("bad_input", written, message and "cannot write '" .. path .. "': " .. message)
end

---@param word string
---@return string
local function for_shell(word)
  return word:find("^[%w_./+-]+$") and word or "'" .. word:gsub("'", [['\'']]) .. "'"
end

---@param options table
---@return string
local function perform(options)
  options.directory = options.directory:gsub("(.)/+$", "%1")
  local contents, names = choose_files(options)
  local lines = {}
  for index, name in ipairs(names) do
    write(options.directory .. "/" .. name, contents[name])
    lines[index] = "wrote " .. options.directory .. "/" .. name .. "\n"
  end
  if options.json then
    return output.json_line({ directory = options.directory, files = json.array(names) })
  end
  local settings = fs.read(options.directory .. "/" .. EDITOR_SETTINGS, 2 ^ 20) or ""
  if not settings:find(".airlock", 1, true) then
    lines[#lines + 1] = 'kept your .luarc.json; add ".airlock" to its "workspace.library"\n'
  end
  local app, program = for_shell(options.directory), for_shell(options.directory .. "/program.py")
  return table.concat(lines) .. (options.editor and "" or NEXT_STEPS:format(app, program, app, app, app))
end

---@param arguments string[]
---@return integer status
function M.main(arguments)
  return subcommand.main(new_parser(), arguments, perform)
end

return M
