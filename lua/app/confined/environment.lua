--- The world that an app's Lua runs in: a short list of globals, and a `require` that reaches only the app.
local M = {}

-- stylua: ignore
local BASICS = {
  "assert", "error", "ipairs", "next", "pairs", "pcall", "rawequal", "rawget", "rawset", "select",
  "setmetatable", "tonumber", "tostring", "type", "unpack", "_VERSION",
}

---@param library table
---@return table
local function copy(library)
  local functions = {}
  for name, value in pairs(library) do
    functions[name] = value
  end
  functions.dump = nil
  return functions
end

---@param handler function
---@param ok boolean
---@param ... any
---@return any ...
local function handle_error(handler, ok, ...)
  if ok then
    return true, ...
  end
  return false, handler((...))
end

--- The real one runs its handler where the time limit cannot reach it.
---@param body function
---@param handler function
---@param ... any
---@return any ...
local function bounded_xpcall(body, handler, ...)
  return handle_error(handler, pcall(body, ...))
end

--- Strings share their metatable with Airlock's own code.
---@param value any
---@return any
local function table_metatable(value)
  return type(value) == "table" and getmetatable(value) or nil
end

--- Lua cuts a long file name short in its messages, as "...end/of/it.lua:3: ".
---@param message string
---@param sources table<string, string>
---@return string
function M.with_whole_names(message, sources)
  local cut, rest = message:match("^%.%.%.([^\n]-)(:%d+: .*)$")
  for path in pairs(cut and sources or {}) do
    if path:sub(-#cut) == cut then
      return path .. rest
    end
  end
  return message
end

--- What each slip looks like on the line that Lua stops at.
local SLIPS = {
  { "\27", "remove the terminal's colour codes" },
  { "^%s*```", "remove the Markdown fence" },
  { "\226\128[\152\153\156\157]", "retype the curly quotes as plain ones" },
  { "\194\160", "retype the non-breaking spaces" },
  { "^%s*#", "a comment starts with --" },
  { "^%s*//", "a comment starts with --" },
  { '[%w_"]:%s', "write key = value" },
  { "=%s*%[[^%[]", "a list goes in braces" },
  { "!=", "write ~=" },
}

--- Lua's complaint about a file that does not compile, with a guess at the cause.
---@param path string
---@param text string
---@param message string
---@return string
function M.syntax_message(path, text, message)
  local number = tonumber(message:match("^.-:(%d+): "))
  local line = text:gsub("[^\n]*\n", "", (number or 1) - 1):match("^[^\n]*")
  message = number and message or path .. ":1: this is not Lua text"
  for _, slip in ipairs(SLIPS) do
    if line:find(slip[1]) then
      return message .. "; " .. slip[2]
    end
  end
  return message .. (message:find("'}' expected", 1, true) and "; is a comma missing before it?" or "")
end

---@class confined.Environment
---@field globals table
---@field sources table<string, string>
---@field may_vary boolean? a file of the plan that is being made is more than plain data
local Environment = {}
Environment.__index = Environment

--- Compiles one of the app's files. Raises its syntax error.
---@param path string
---@return function
function Environment:compile(path)
  local chunk, message = load(self.sources[path], "@" .. path, "t", self.globals)
  if not chunk then
    error(M.syntax_message(path, self.sources[path], message --[[@as string]]), 0)
  end
  return chunk
end

---@param sources table<string, string>
---@param find_shipped (fun(name: string): function?)? where `require` looks after the app
---@return confined.Environment
function M.new(sources, find_shipped)
  local globals = { xpcall = bounded_xpcall, getmetatable = table_metatable }
  for _, name in ipairs(BASICS) do
    globals[name] = _G[name]
  end
  globals.string, globals.table, globals.math, globals.bit = copy(string), copy(table), copy(math), copy(bit)
  globals._G = globals
  local environment, loaded = setmetatable({ globals = globals, sources = sources }, Environment), {}

  function globals.require(name)
    if loaded[name] == nil then
      local path = tostring(name):gsub("%.", "/") .. ".lua"
      local chunk = sources[path] and environment:compile(path) or find_shipped and find_shipped(name)
      if not chunk then
        error("there is no module '" .. tostring(name) .. "': the app has no " .. path, 2)
      end
      loaded[name] = chunk(name) or true
    end
    return loaded[name]
  end
  return environment
end

return M
