--- Finds the route for a method and a path.
local errors = require("host.errors")
local target = require("host.api.target")

local M = {}

---@class api.Route
---@field method string
---@field path string a segment such as `{id}` matches any that is not empty
---@field handler fun(request: api.Request)
---@field public public boolean? needs no token
---@field takes_rest boolean? its last parameter may have slashes
---@field owner_only boolean? served only on the socket in the state directory
---@field token_header string? a further header that may carry the token

---@class api.Router
---@field private entries { route: api.Route, segments: string[], names: table<integer, string> }[]
local Router = {}
Router.__index = Router

---@param routes api.Route[]
---@return api.Router
function M.new(routes)
  local entries = {}
  for index, route in ipairs(routes) do
    local segments, names = target.segments(route.path), {}
    for position, segment in ipairs(segments) do
      names[position] = segment:match("^{(.+)}$")
    end
    entries[index] = { route = route, segments = segments, names = names }
  end
  return setmetatable({ entries = entries }, Router)
end

---@param entry { route: api.Route, segments: string[], names: table<integer, string> }
---@param segments string[]
---@return table<string, string>? params
local function match(entry, segments)
  local count = #entry.segments
  if entry.route.takes_rest and #segments > count then
    local rest = table.concat(segments, "/", count)
    segments = { unpack(segments, 1, count) }
    segments[count] = rest
  elseif #segments ~= count then
    return nil
  end
  -- From the end, where routes differ.
  for position = #segments, 1, -1 do
    local segment = segments[position]
    if segment ~= entry.segments[position] and not (entry.names[position] and segment ~= "") then
      return nil
    end
  end
  local params = {}
  for position, name in pairs(entry.names) do
    params[name] = segments[position]
  end
  return params
end

---@param method string
---@param path string
---@param allowed string[]
---@return api.Error
local function no_route(method, path, allowed)
  if #allowed == 0 then
    return errors.new(404, "NOT_FOUND", "there is no route " .. path)
  end
  local methods = table.concat(allowed, ", ")
  local refusal = errors.new(405, "METHOD_NOT_ALLOWED", ("%s takes %s, not %s"):format(path, methods, method))
  refusal.headers = { Allow = methods }
  return refusal
end

---@param method string
---@param path string not decoded
---@return api.Route? route, table params or the refusal
function Router:find(method, path)
  local segments, allowed = target.segments(path), {}
  for _, entry in ipairs(self.entries) do
    local params = match(entry, segments)
    if params and entry.route.method == method then
      return entry.route, params
    elseif params then
      allowed[#allowed + 1] = entry.route.method
    end
  end
  return nil, no_route(method, path, allowed)
end

return M
