--- Runs a profile or a set of system call rules, and the files that it extends, inside the confined state. It
--- keeps what each file gave, so that `app.confined.origins` can say which one set a value.
local bundle = require("native.bundle")
local shipped = require("app.confined.shipped")

local M = {}

local MAX_EXTENDS = 16

---@alias layers.Kind {folder: string, noun: string, root: string}
M.PROFILES = { folder = "profiles", noun = "profile", root = "executor" }
M.RULE_SETS = { folder = "seccomp", noun = "set of system call rules", root = "default" }

---@class confined.Layer
---@field file string with `shipped.PREFIX` if it is built in
---@field is_shipped boolean
---@field value any what the file gave, once it has been resolved
---@field line_of fun(path: string, value: any): integer

--- One file and those that it extends, nearest first.
---@class confined.Chain
---@field [integer] confined.Layer
---@field package environment confined.Environment
---@field package kind layers.Kind
---@field package report fun(message: string)?
local Chain = {}
Chain.__index = Chain

---@type table<string, confined.Outline> by text
local outlines = {}

---@param text string
---@return confined.Outline
function M.outline(text)
  outlines[text] = outlines[text] or require("app.confined.outline").of(text)
  return outlines[text]
end

---@package
---@param message string
function Chain:complain(message)
  return (self.report or error)(message, 0)
end

--- Lua reads `False` or `off` as nil, and takes a stray `limits = {...}` as a global. Either would leave the
--- key unset, and the sandbox looser than it was written.
---@package
---@return table
function Chain:strict_globals()
  local globals = self.environment.globals
  local function complain(what)
    local caller = debug.getinfo(3, "Sl")
    self:complain(("%s:%d: %s"):format(caller.source:sub(2), caller.currentline, what))
  end
  local function read(_, name)
    self.environment.may_vary = true
    if globals[name] == nil then
      local constant = ({ ["true"] = "true", yes = "true", ["false"] = "false", no = "false" })[name:lower()]
      local is_library = (" io os debug package print load dofile "):find(" " .. name .. " ", 1, true)
      local advice = constant and "write " .. constant
        or is_library and "a profile has no files, clock or output"
        or 'if it is text, write "' .. name .. '"'
      complain("'" .. name .. "' is not defined; " .. advice)
    end
    return globals[name]
  end
  local function write(own, name, value)
    complain("'" .. name .. "' is set as a global; put it in the table that is returned, or write 'local'")
    rawset(own, name, value)
  end
  return setmetatable({}, { __index = read, __newindex = write })
end

---@package
---@param file string
---@return function
function Chain:compile(file)
  local chunk = self.environment:compile(file)
  local outline = M.outline(self.environment.sources[file])
  if outline.pasted_line then -- LuaJIT takes them for letters
    error(
      file .. ":" .. outline.pasted_line .. ": retype the curly quotes or non-breaking spaces as plain ones",
      0
    )
  end
  for _, twice in ipairs(outline.duplicates) do
    local message = "%s:%d: '%s' is already set on line %d, and Lua would keep only one; merge them"
    self:complain(message:format(file, twice.line, twice.key, twice.first_line))
  end
  return setfenv(chunk, self:strict_globals())
end

---@package
---@param name string
---@return string
function Chain:hint(name)
  local names = bundle.names(self.kind.folder .. ".")
  for path in pairs(self.environment.sources) do
    names[#names + 1] = path:match("^" .. self.kind.folder .. "/(.*)%.lua$")
  end
  table.sort(names)
  return require("policy.suggest").hint(name, names)
end

--- A file, else the app's, else the shipped one. A file of the app that extends its own name extends the
--- shipped one.
---@param name string
---@param place fun(): string what to put before a complaint about the name
---@return policy.Source
function Chain:open(name, place)
  local kind, sources = self.kind, self.environment.sources
  local file = name:find("^%.?/") and name or kind.folder .. "/" .. name .. ".lua"
  local from_app = sources[file] ~= nil and not (self[1] and file == self[#self].file)
  local chunk = from_app and self:compile(file) or bundle.load(kind.folder .. "." .. name)
  if not chunk then
    self:complain(("%sunknown %s '%s'; %s"):format(place(), kind.noun, name, self:hint(name)))
    return self:open(kind.root, place)
  elseif #self > MAX_EXTENDS then
    local circle = ("%s, %s, %s, ..."):format(self[1].file, self[2].file, self[3].file)
    error(place() .. "'extends' goes round in a circle: " .. circle, 0)
  end

  local layer = { file = from_app and file or shipped.PREFIX .. file, is_shipped = not from_app }
  function layer.line_of(path, value)
    return ((from_app and M.outline(sources[file]) or shipped.outline(file)):line_of(path, value))
  end
  self[#self + 1], layer.value = layer, chunk()
  local source = { file = layer.file, value = layer.value, line_of = layer.line_of, report = self.report }
  if type(layer.value) == "function" then
    local of_request = layer.value
    self.environment.may_vary = true
    function source.value(request)
      layer.value = of_request(request)
      return layer.value
    end
  end
  function source.parent(extends)
    return (extends or from_app or name ~= kind.root)
        and self:open(extends or kind.root, function()
          return layer.file .. ":" .. layer.line_of("extends", extends) .. ": "
        end)
      or nil
  end
  return source
end

---@param environment confined.Environment
---@param kind layers.Kind
---@param report fun(message: string)? takes each fault that need not stop the work; without it, they raise
---@return confined.Chain
function M.chain(environment, kind, report)
  return setmetatable({ environment = environment, kind = kind, report = report }, Chain)
end

return M
