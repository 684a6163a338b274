--- Reading, evaluating and printing: at a terminal, or for a script.
local completion = require("cli.repl.completion")
local display = require("cli.repl.display")
local entries = require("cli.repl.entries")
local help = require("cli.repl.help")
local terminal = require("native.terminal")
local suggest = require("policy.suggest")
local uv = require("luv")

local M = {}

local EXIT_ERROR, EXIT_INTERRUPTED = 1, 130
local TYPED, SCRIPT = "=input", "=script"
local MAX_FRAMES, MAX_LEVELS = 10, 200
local LEAVING = { exit = true, quit = true, ["exit()"] = true, ["quit()"] = true }

---@param environment repl.Environment
---@param message string
---@return string
local function with_suggestion(environment, message)
  local global = message:match("attempt to %a+ global '([%w_]+)' %(a nil value%)$")
  local method = message:match("attempt to call %a+ '([%w_]+)' %(a nil value%)$")
  local names = {}
  for _, known in ipairs(global and { environment.globals, _G } or method and environment.classes or {}) do
    for name in pairs(known) do
      names[#names + 1] = type(name) == "string" and not name:find("^_") and name or nil
    end
  end
  table.sort(names)
  local closest = suggest.closest(global or method, names)
  return closest and closest ~= method and ("%s; did you mean '%s'?"):format(message, closest) or message
end

--- The message, and the calls that led there in the user's own code.
---@param environment repl.Environment
---@param problem any
---@return string
local function describe(environment, problem)
  local is_ours = type(problem) == "table" and not getmetatable(problem) and problem.code and problem.message
  local message = is_ours or type(problem) == "string" and problem or display.plain(problem)
  local frames = {}
  for level = 2, MAX_LEVELS do
    local frame = debug.getinfo(level, "Sln")
    if frame and frame.currentline > 0 and not frame.source:find("^@lua/") and #frames < MAX_FRAMES then
      local within = frame.name and frame.what ~= "main" and ", in " .. frame.name or ""
      local place = ("%s:%d%s"):format(frame.short_src, frame.currentline, within)
      frames[#frames + 1] = place ~= frames[#frames] and place or nil
    end
  end
  message = with_suggestion(environment, message)
  if #frames > 1 then
    return message .. "\n  at " .. table.concat(frames, "\n  at ")
  elseif frames[1] and frames[1]:find("^script:") and not message:find("^script:") then
    return frames[1] .. ": " .. message
  end
  return (message:gsub("^input:1: ", ""))
end

---@param connection repl.Connection
---@param environment repl.Environment
---@param body fun()
---@return integer status
local function evaluate(connection, environment, body)
  local _, message = terminal.protect(function()
    local ok, described = xpcall(body, function(problem)
      return describe(environment, problem)
    end)
    return not ok and tostring(described) or nil
  end)
  local was_interrupted = terminal.take_interrupt()
  connection:give_up()
  if was_interrupted then
    display.note("\nInterrupted.")
    return EXIT_INTERRUPTED
  elseif message then
    display.note("error: " .. message, "red")
    return EXIT_ERROR
  end
  return 0
end

---@param connection repl.Connection
---@param environment repl.Environment
---@param script string
---@return integer status
function M.run_script(connection, environment, script)
  local chunk, message = entries.compile_script(script, SCRIPT)
  if not chunk then
    display.note("error: " .. message, "red")
    return EXIT_ERROR
  end
  return evaluate(connection, environment, function()
    display.show(setfenv(chunk, environment.globals)(display.show))
  end)
end

--- It may hold secrets, so it stays where sandboxes cannot see it, and out of another user's directory.
---@param state string
---@return string?
local function history_path(state)
  uv.fs_mkdir(state, tonumber("700", 8))
  local status = uv.fs_stat(state)
  return status and status.uid == uv.getuid() and state .. "/repl_history" or nil
end

--- Reads lines until they are a whole entry.
---@param read fun(prompt: string): string?, boolean?
---@return string? entry nil at the end of input
local function read_entry(read)
  local entry
  repeat
    local line, was_interrupted = read(entry and "     ... " or "airlock> ")
    if not line then
      display.write("\n")
      return (was_interrupted or entry) and "" or nil
    end
    entry = entry and entry .. "\n" .. line or line
  until not select(3, entries.compile(entry, TYPED))
  return entry
end

---@param environment repl.Environment
---@param ... any
local function keep_and_show(environment, ...)
  local first = ...
  if first ~= nil then
    environment.globals._ = first
  end
  if select("#", ...) == 1 and help.knows(first) then
    return display.write(help.of(first))
  end
  display.show(...)
end

---@param connection repl.Connection
---@param environment repl.Environment
---@return integer status
function M.interact(connection, environment)
  local editor, history = require("native.editor"), history_path(connection.state)
  local function read(prompt)
    return editor.read(prompt, function(before)
      terminal.take_interrupt()
      -- Pasted code is often indented with tabs.
      if prompt:find("^ ") and not before:find("%S") then
        return "  "
      end
      return completion.complete(before, environment.globals, environment.hints)
    end)
  end
  if history then
    editor.load_history(history)
  end
  for entry in read_entry, read do
    if LEAVING[entry:match("^%s*(.-)%s*$")] then
      break
    elseif entry:find("%S") then
      -- Read again first, so that two consoles keep each other's entries.
      if history and uv.fs_access(history, "w") then
        editor.load_history(history)
      end
      editor.remember(entry, history)
      local chunk, message = entries.compile(entry, TYPED)
      environment.echoes_runs = entry:find("^%S+:run%s*%b()%s*$") or entry:find('^%S+:run%s*%b""%s*$')
      evaluate(connection, environment, function()
        keep_and_show(environment, setfenv(chunk or error(message, 0), environment.globals)())
      end)
    end
  end
  terminal.take_interrupt()
  return 0
end

return M
