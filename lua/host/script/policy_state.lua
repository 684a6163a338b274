--- Runs inside the confined state, where an app's policy and profiles live. `script.policy` is its other
--- half.
local buffer = require("string.buffer")
local bundle = require("native.bundle")
local environments = require("host.script.environment")

local OVERRIDABLE =
  { "allowlist", "budget", "commit", "env", "grants", "profile", "reducer", "seccomp", "services" }
local MOST_EXTENDS = 16

---@type script.Environment
local environment

---@param name string
---@return function?
local function load_shipped(name)
  local chunk = bundle.load(name)
  return chunk and setfenv(chunk, environment.globals)
end

--- An override reaches the module that it replaces as "shipped.policy.NAME".
---@param name string
---@return function?
local function find_shipped_policy(name)
  local module = name:gsub("^shipped%.", "")
  return module:find("^policy%.") and load_shipped(module) or nil
end

---@param module string
---@return table
local function policy(module)
  return environment.globals.require("policy." .. module)
end

---@param folder string
---@return string[]
local function names_in(folder)
  local names = bundle.names(folder .. ".")
  for path in pairs(environment.sources) do
    names[#names + 1] = path:match("^" .. folder .. "/(.*)%.lua$")
  end
  return names
end

--- A profile or a rule set: a file, else the app's, else the shipped one. A file of the app that extends its
--- own name extends the shipped one.
---@param kind {folder: string, noun: string, root: string}
---@param name string
---@param chain string[] the files that led here
---@param place string what to put before a complaint about the name
---@return policy.Source
local function open_source(kind, name, chain, place)
  local file = name:find("^%.?/") and name or kind.folder .. "/" .. name .. ".lua"
  local from_app = environment.sources[file] and file ~= chain[#chain]
  local chunk = from_app and environment:compile(file) or load_shipped(kind.folder .. "." .. name)
  if not chunk then
    local hint = policy("suggest").hint(name, names_in(kind.folder))
    error(string.format("%sunknown %s '%s'; %s", place, kind.noun, name, hint), 0)
  elseif #chain > MOST_EXTENDS then
    error(place .. "'extends' goes round in a circle: " .. table.concat(chain, ", ", 1, 4) .. ", ...", 0)
  end

  local function parent(extends)
    if extends or from_app or name ~= kind.root then
      chain[#chain + 1] = file
      return open_source(kind, extends or kind.root, chain, file .. ": ")
    end
  end
  return { file = file, value = chunk(), parent = parent }
end

local PROFILES = { folder = "profiles", noun = "profile", root = "executor" }
local RULE_SETS = { folder = "seccomp", noun = "set of system call rules", root = "default" }

local operations = {}

--- A misspelt override would leave the shipped policy in force without a word, so each is checked and loaded.
---@param sources table<string, string>
---@return true
function operations.load(sources)
  environment = environments.new(sources, find_shipped_policy)
  for path in pairs(sources) do
    local module = path:match("^policy/(.*)%.lua$")
    if module then
      policy("check").one_of(OVERRIDABLE)(module, path .. ": the name of a policy module")
      policy("check").of_type("table")(policy(module), path .. ": what the file returns")
    end
  end
  return true
end

---@param question script.PlanQuestion
---@return script.Decision
function operations.plan(question)
  local source = open_source(PROFILES, question.profile, {}, question.profile_place)
  local profile = policy("profile").resolve(source, question.request)
  local limits, refusal = policy("profile").limits(profile, question.descriptor_limits, question.call_limits)
  if not limits then
    error(refusal, 0)
  end
  local passthrough = question.passthrough
  if question.request.kind == "session" and not passthrough then
    passthrough = profile.session.environment == "all" and { mode = "allow", keys = { "*" } }
      or { mode = "deny", keys = {} }
  end
  return {
    passthrough = passthrough,
    profile = profile,
    limits = limits,
    environment = policy("env").build(profile.env, question.caller_environment, passthrough),
    filter = policy("seccomp").resolve(open_source(RULE_SETS, profile.seccomp, {}, source.file .. ": ")),
  }
end

---@param module string
---@param ... any
---@return {ok: any, denial: any}
function operations.check(module, ...)
  local ok, denial = policy(module).check(...)
  return { ok = ok, denial = denial }
end

---@param module string
---@param name string
---@param ... any
---@return any
function operations.call(module, name, ...)
  local called = policy(module)[name] or error("it has no function '" .. name .. "'", 0)
  return (called(...))
end

---@param request string
---@return string
return function(request)
  local call = buffer.decode(request) --[[@as table]]
  return buffer.encode(operations[call[1]](unpack(call, 2, call.n)))
end
