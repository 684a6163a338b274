--- What the subcommands that only read or change state have in common.
local argparse = require("argparse")
local failure = require("host.failure")
local json = require("host.json")
local location = require("host.store.location")
local state = require("host.state")
local task = require("host.task")
local terminal = require("host.terminal")
local uv = require("luv")

local M = {}

local EXIT_FAILED = 125

---@param parser table
function M.add_shared_options(parser)
  parser:option("--state", "The state directory. Default: that of airlock run."):argname("DIR")
  parser:flag("--json", "Print JSON.")
end

---@param name string
---@param description string
---@return table
function M.parser(name, description)
  return argparse("airlock " .. name, description):help_description_margin(28)
end

---@param parser table
---@param arguments string[]
---@return table options
function M.parse(parser, arguments)
  local parsed, options = parser:pparse(arguments)
  if not parsed then
    failure.raise("usage", (options:gsub("\nDid", "; did")))
  end
  for name, value in pairs(options) do
    if value == "" then
      failure.raise("usage", "--" .. name:gsub("_", "-") .. " must not be empty")
    end
  end
  return options
end

--- Runs `body` in a task, prints the text that it returns, and turns a failure into a message.
---@param parser table
---@param arguments string[]
---@param body fun(options: table): string, integer? the text, and a status other than 0
---@return integer status
function M.main(parser, arguments, body)
  local text, problem, status
  task.start(function()
    text, problem = failure.catch(function()
      local printed
      printed, status = body(M.parse(parser, arguments))
      return printed
    end)
  end)
  uv.run()
  local message = problem and problem.message
    or select(2, io.stdout:write(text))
    or select(2, io.stdout:flush())
  if message then
    io.stderr:write("airlock: ", message, "\n")
  end
  return message and EXIT_FAILED or status or 0
end

--- The database reaches its files through this, so it must stay open.
---@type native.Fd
local store_directory

--- The store of a server with --user is theirs. Root becomes that user, so as not to follow their links
--- or leave files that they cannot write.
---@param options {state: string?}
---@return store.Database database, native.Fd directory
function M.open_store(options)
  local path = options.state or state.default_directory()
  local status = uv.getuid() == 0 and uv.fs_lstat(path .. "/store")
  local owner = status and status.uid ~= 0 and status or nil
  store_directory = location.open(path, "store", owner)
  if owner then
    failure.check("store_failed", require("native.process").become_user("", owner.uid, owner.gid))
  end
  return failure.check("store_failed", require("host.store.schema").open(store_directory)), store_directory
end

---@param value any
---@return string
function M.json_line(value)
  return terminal.harmless_json(assert(json.encode(value, { repair = true, max_depth = 200 }))) .. "\n"
end

--- A program chooses some of what the audit holds, so no control character reaches the terminal.
---@param value any
---@return string
local function cell_text(value)
  local text = (value == nil or value == json.null) and "-" or tostring(value)
  return terminal.printable_line(text)
end

---@param rows table<string, any>[]
---@param columns string[]
---@return string
function M.table(rows, columns)
  local lines = {}
  for position, column in ipairs(columns) do
    local cells, width = { column:upper() }, #column
    for index, row in ipairs(rows) do
      cells[index + 1] = cell_text(row[column])
      width = math.max(width, #cells[index + 1])
    end
    for index, cell in ipairs(cells) do
      local padding = position < #columns and (" "):rep(width - #cell + 2) or "\n"
      lines[index] = (lines[index] or "") .. cell .. padding
    end
  end
  return table.concat(lines)
end

return M
