--- The network that an app's Lua tools have in a spec: the answers that the spec gave, and nothing else.
local check = require("policy.check")
local json = require("base.json")

local M = {}

--- What a tool sent.
---@class specs.Request
---@field method string
---@field url string
---@field headers table<string, string> by lower-case name
---@field body string?
---@field json any the body, if it is JSON

---@class specs.Response
---@field status integer? default 200
---@field headers table<string, string>?
---@field body string?
---@field json any to send as the body
---@field error string? fail as if the server could not be reached

---@alias specs.Responder specs.Response|fun(request: specs.Request): specs.Response

local RESPONSE = check.record({
  status = check.of_type("number"),
  headers = check.of_type("table"),
  body = check.of_type("string"),
  json = function(value)
    return value
  end,
  error = check.text,
})

---@class specs.Network
---@field requests specs.Request[]
---@field fault any what went wrong in answering, which is the spec's fault and not the tool's
---@field private routes {name: string, method: string, pattern: string, responder: specs.Responder}[]
local Network = {}
Network.__index = Network

---@return specs.Network
function M.new()
  return setmetatable({ requests = {}, routes = {} }, Network)
end

--- A later route goes before an earlier one.
---@param route string a URL in which `*` stands for any text, perhaps after a method
---@param responder specs.Responder
function Network:add(route, responder)
  local method, url = route:match("^(%u*) *(https?://%S+)$")
  if not url then
    error("a route is a URL, perhaps after a method, such as 'GET https://api.example/items/*'", 0)
  end
  local pattern = "^" .. url:gsub("[^%w*]", "%%%0"):gsub("%*", ".*") .. "/?$"
  responder = type(responder) == "function" and responder or RESPONSE(responder, "the response")
  table.insert(self.routes, 1, { name = route, method = method, pattern = pattern, responder = responder })
end

---@private
---@param request specs.Request
---@return specs.Response
function Network:respond(request)
  local names = {}
  for index, route in ipairs(self.routes) do
    local has_url = request.url:find(route.pattern) or request.url:match("^[^?]*"):find(route.pattern)
    if has_url and (route.method == "" or route.method == request.method) then
      local responder = route.responder
      return RESPONSE(type(responder) == "function" and responder(request) or responder, "the response")
    end
    names[index] = route.name
  end
  local known = names[1] and "the fakes are " .. table.concat(names, ", ") or "add one with app:fake_http"
  error(("a tool sent %s %s, and no fake answers that; %s"):format(request.method, request.url, known), 0)
end

---@param sent native.ClientRequest
---@return http_client.Response? response, string? message
function Network:answer(sent)
  local request = { method = sent.method, url = sent.url, headers = {}, body = sent.body }
  request.json = sent.body and json.decode(sent.body)
  for _, line in ipairs(sent.headers) do
    local name, value = line:match("^([^:;]*). ?(.*)$")
    request.headers[name:lower()] = value
  end
  table.insert(self.requests, request)
  local ok, response = pcall(self.respond, self, request)
  if not ok or response.error then
    self.fault = self.fault or not ok and response or nil
    return nil, ok and response.error or "the spec gave no answer"
  end
  local headers = { ["content-type"] = response.json ~= nil and "application/json" or nil }
  for name, value in pairs(response.headers or {}) do
    headers[name:lower()] = value
  end
  local body = response.json ~= nil and json.encode(response.json) or response.body or ""
  return { status = response.status or 200, headers = headers, body = body }
end

return M
