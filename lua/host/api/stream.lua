--- A chunked response.
local uv = require("luv")

local M = {}

---@class api.Stream
---@field private request api.Request
---@field private exchange native.Exchange
---@field idle_s fun(): number seconds since anything was written or pumped
local Stream = {}
Stream.__index = Stream

---@param request api.Request
---@return api.Stream
function M.new(request)
  local exchange = request.exchange
  local function idle_s()
    return (uv.now() - exchange:state().last_output_ms) / 1000
  end
  return setmetatable({ request = request, exchange = exchange, idle_s = idle_s }, Stream)
end

--- Waits while `flag` of the exchange's state is set, and the client is there.
---@private
---@param flag "congested"|"pumping"
---@return native.ExchangeState
function Stream:wait_while(flag)
  local state = self.exchange:state()
  while state[flag] and not state.gone and not state.ended do
    self.request:wait_for_change()
    state = self.exchange:state()
  end
  return state
end

--- Queues `text` in one piece, and then waits while the client is behind.
---@param text string
---@return boolean client_is_there
function Stream:write(text)
  self.exchange:write(text)
  local state = self:wait_while("congested")
  return not state.gone and not state.ended
end

--- Copies a pipe or socket to the client until its end. With a delimiter only whole frames are copied, so
--- another task may `write` meanwhile. The caller still owns `source`.
---@param source native.Fd
---@param options { delimiter: string? }?
---@return boolean copied_all, string? problem absent if the client left
function Stream:pump(source, options)
  assert(self.exchange:pump(source, options and options.delimiter))
  local state = self:wait_while("pumping")
  if state.gone then
    return false
  end
  return not state.pump_error, state.pump_error
end

--- Ends the response after what is queued. Does not wait.
function Stream:finish()
  self.exchange:finish()
end

--- Cuts the connection, so that the client knows that the response is incomplete.
function Stream:abort()
  self.exchange:abort()
end

return M
