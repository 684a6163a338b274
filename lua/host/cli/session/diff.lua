--- `airlock session diff`
local common = require("host.cli.session.common")
local failure = require("host.failure")
local output = require("host.cli.output")
local patch = require("host.changes.patch")
local percent = require("host.percent")
local progress = require("host.cli.session.progress")
local terminal = require("host.terminal")
local uv = require("luv")

local M = { summary = "Show what a session changed in its workspace" }

local EPILOG = [[
On a terminal, or with colour, control characters are spelt out and binary content is left out. Otherwise the
patch is exact, for `git apply`. A patch has nothing inside .git and no empty directories; --json lists all.]]

---@param parser table
function M.define(parser)
  parser:epilog(EPILOG)
  parser:argument("id", common.ID_HELP)
  parser:mutex(
    parser:flag("--stat", "Count the changed lines of each file."),
    parser:flag("--json", "List the changed paths as JSON."),
    parser:option("--format", "patch (the default), or tar for a tar.gz."):choices({ "patch", "tar" })
  )
  common.define_workspace(parser)
  parser:option("--color", "Default: auto, which is on a terminal."):choices({ "auto", "always", "never" })
end

---@class cli.Diff
---@field server cli.Client
---@field path string the session's
---@field workspace string?
---@field on_terminal boolean
---@field colored boolean
---@field progress cli.Progress

---@param diff cli.Diff
---@param format "patch"|"tar"|"json"
---@return cli.Response
local function request(diff, format)
  local workspace = diff.workspace and percent.encode(diff.workspace, "/")
  local query = "?format=" .. format .. (workspace and "&workspace=" .. workspace or "")
  return diff.server:request("GET", diff.path .. "/diff" .. query)
end

---@param diff cli.Diff
---@param format "patch"|"tar"
---@param consume fun(piece: string)
local function stream(diff, format, consume)
  local response = request(diff, format)
  local _, problem = failure.catch(response.each_piece, response, function(piece)
    diff.progress.bytes = (diff.progress.bytes or 0) + #piece
    consume(piece)
  end)
  if problem then
    failure.raise(problem.reason, "the diff is incomplete: " .. problem.message)
  end
end

--- Progress gives way to output, unless that goes to a file: a pipe may end in a pager.
---@param diff cli.Diff
---@param bytes string
local function emit(diff, bytes)
  if not diff.progress.stopped and uv.guess_handle(1) ~= "file" then
    diff.progress:stop()
  end
  output.write(bytes)
end

---@param diff cli.Diff
---@param format "patch"|"tar"
local function copy_exactly(diff, format)
  stream(diff, format, function(piece)
    emit(diff, piece)
  end)
end

---@param diff cli.Diff
local function show_patch(diff)
  local lines = {}
  local feed = patch.reader(function(line, kind)
    lines[#lines + 1] = patch.display(line, kind, diff.colored)
  end)
  stream(diff, "patch", function(piece)
    feed(piece)
    emit(diff, table.concat(lines))
    lines = {}
  end)
end

---@param diff cli.Diff
local function show_stat(diff)
  local files = {}
  local feed = patch.reader(function(line, kind)
    patch.tally(files, line, kind)
  end)
  stream(diff, "patch", feed)
  emit(diff, files[1] and patch.stat(files, diff.colored) or "")
end

--- Counts the changes that a patch cannot carry. A directory goes without saying if something in it changed.
---@param list table[]
---@return integer in_git, integer directories
local function count_unshown(list)
  local is_parent, in_git, directories = {}, 0, 0
  for _, change in ipairs(list) do
    is_parent[change.path:match("^(.*)/") or ""] = true
  end
  for _, change in ipairs(list) do
    local is_implied = change.type == "directory" and is_parent[change.path]
    if not is_implied and ("/" .. change.path:lower() .. "/"):find("/.git/", 1, true) then
      in_git = in_git + 1
    elseif not is_implied and change.type == "directory" then
      directories = directories + 1
    end
  end
  return in_git, directories
end

---@param diff cli.Diff
local function mention_unshown(diff)
  local list = request(diff, "json"):json().changes
  local in_git, directories = count_unshown(list)
  local parts = {}
  parts[#parts + 1] = in_git > 0 and terminal.count(in_git, "change") .. " inside .git" or nil
  parts[#parts + 1] = directories > 0 and terminal.count(directories, "change") .. " to directories" or nil
  diff.progress:stop()
  if parts[1] then
    io.stderr:write("airlock: a patch cannot show ", table.concat(parts, " and "), "; --json lists all\n")
  elseif #list == 0 and diff.on_terminal then
    io.stderr:write("No changes.\n")
  end
end

---@param diff cli.Diff
---@param options table
local function show(diff, options)
  if options.json then
    return emit(diff, output.json_line(request(diff, "json"):json()))
  elseif options.format == "tar" then
    return copy_exactly(diff, "tar")
  elseif options.stat then
    show_stat(diff)
  elseif diff.on_terminal or diff.colored then
    show_patch(diff)
  else
    copy_exactly(diff, "patch")
  end
  mention_unshown(diff)
end

---@param server cli.Client
---@param options table
function M.run(server, options)
  local on_terminal = uv.guess_handle(1) == "tty"
  if on_terminal and options.format == "tar" then
    failure.raise("usage", "a tar is not for a terminal; redirect it, as in > changes.tar.gz")
  end
  local likes_color = on_terminal and output.terminal_likes_color()
  local workspace, path = common.workspace(options.workspace), common.path(server, options.id)
  progress.during(server, path, "Comparing", function(shown)
    show({
      server = server,
      path = path,
      workspace = workspace,
      on_terminal = on_terminal,
      colored = options.color == "always" or options.color ~= "never" and likes_color,
      progress = shown,
    }, options)
  end)
end

return M
