--- Checks what the user passes to a command.
local errors = require("base.errors")
local json = require("base.json")
local suggest = require("policy.suggest")
local tables = require("base.tables")

local M = {}

local IDENTITY =
  { user = "string", tenant = "string", project = "string", roles = "table", permissions = "table" }

M.CALLER_HELP = [[
WHO is a user's name, or a table with any of: user, roles, permissions, tenant, project,
app, agent, and context (a whole portable context).]]

---@generic T
---@param value T
---@param kind string a Lua type, with "?" if it may be nil
---@param name string
---@return T
function M.check(value, kind, name)
  if type(value) ~= kind:gsub("?$", "") and not (value == nil and kind:find("?$")) then
    errors.raise("usage", ("%s must be a %s, not %s"):format(name, kind:gsub("?$", ""), type(value)))
  end
  return value
end

---@param options any
---@param ... table<string, string> the type of each option
---@return table
function M.options(options, ...)
  local known = {}
  for _, kinds in ipairs({ ... }) do
    tables.assign(known, kinds)
  end
  for name, value in pairs(M.check(options, "table?", "the options") or {}) do
    if not known[name] then
      errors.raise("usage", ("unknown option '%s'; %s"):format(tostring(name), suggest.hint(name, known)))
    end
    M.check(value, known[name], name)
  end
  return options or {}
end

--- Lays the identity in `options` over a context.
---@param base table?
---@param options table
---@return table context
function M.context(base, options)
  local context = json.decode(errors.check("usage", json.encode(options.context or base or {})))
  context.request = context.request or {}
  for name, kind in pairs(IDENTITY) do
    local value = options[name]
    context.request[name] = value and kind == "table" and json.array({ unpack(value) })
      or value
      or context.request[name]
  end
  return context
end

---@param who any see CALLER_HELP
---@param further table<string, string>? more options
---@return table options
function M.caller(who, further)
  local own = { app = "string", agent = "string", context = "table" }
  return M.options(type(who) == "string" and { user = who } or who, IDENTITY, own, further or {})
end

--- Picks by place, where -1 is the newest, or by the start or end of an id.
---@param ids string[] oldest first
---@param which any nil for the newest
---@param noun string
---@return integer index
function M.pick(ids, which, noun)
  if #ids == 0 then
    errors.raise("usage", ("there are no %ss"):format(noun))
  elseif type(which) ~= "string" then
    local place = M.check(which or -1, "number", "the " .. noun .. "'s id or place")
    local index = place < 0 and #ids + 1 + place or place
    return ids[index] and index
      or errors.raise("usage", ("there is no %s %s; see %ss()"):format(noun, place, noun))
  end
  local found = {}
  for index, id in ipairs(ids) do
    if id == which then
      return index
    end
    found[#found + 1] = (id:sub(1, #which) == which or id:sub(-#which) == which) and index or nil
  end
  if #found ~= 1 then
    local message = #found == 0 and "no %s has the id '%s'; see %ss()"
      or "more than one %s fits '%s'; see %ss()"
    errors.raise("usage", message:format(noun, which, noun))
  end
  return found[1]
end

--- Wraps a method, so that `s.run("ls")` gets a clear error.
---@param class table
---@param define fun(text: string[], command: function)
---@return fun(text: string[], method: function)
function M.method_definer(class, define)
  return function(text, method)
    define(text, function(self, ...)
      if getmetatable(self) ~= class then
        errors.raise("usage", "call it with a colon, as in " .. text[1])
      end
      return method(self, ...)
    end)
  end
end

return M
