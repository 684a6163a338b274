--- The steps that Redis takes atomically. Each may be repeated after a lost connection. All times are the
--- server's, so the clocks of callers and workers do not matter.
---
--- A replay record goes from "queued" to "reserved" to "done". A side effect starts only on the first of
--- those steps, so a message whose record is missing, for whatever reason, is never run.
local wire = require("relay.wire")

local M = {}

M.GROUP = "providers"

local CONSTANTS = ("local VERSION, GROUP = %q, %q\n"):format(wire.VERSION, M.GROUP)

local NOW = [[
local time = redis.call("TIME")
local now = time[1] * 1000 + math.floor(time[2] / 1000)
]]

local STEPS = [[
local function reply(channel, id, response)
  redis.call("PUBLISH", channel, VERSION .. " " .. id .. " " .. response)
end
local function acknowledge(stream, entry)
  local count = redis.call("XACK", stream, GROUP, entry)
  redis.call("XDEL", stream, entry)
  return count == 1
end
]]

--- Returns the state and perhaps the response, or why nothing was queued.
M.QUEUE = CONSTANTS
  .. NOW
  .. [[
local record, stream, discovery = unpack(KEYS)
local id, body, reply_to, timeout_ms, keep_ms, most_queued, may_add = unpack(ARGV)
local known = redis.call("HMGET", record, "state", "response")
if known[1] then return known end
if may_add ~= "yes" then return { "lost" } end
local version = redis.call("HGET", discovery, "version")
if not version then return { "no_provider" } end
if version ~= VERSION then return { "unsupported_version" } end
if redis.call("XLEN", stream) >= tonumber(most_queued) then return { "full" } end
local entry = redis.call("XADD", stream, "*", "version", VERSION, "id", id, "body", body)
redis.call("HSET", record, "version", VERSION, "state", "queued", "entry", entry, "reply_to", reply_to,
  "deadline_ms", now + timeout_ms)
redis.call("PEXPIRE", record, keep_ms)
return { "queued" }
]]

--- Answers a call that no worker has reserved, so that none will. Returns the response, if there is one now.
M.WITHDRAW = CONSTANTS
  .. STEPS
  .. [[
local record, stream = unpack(KEYS)
local state, response, entry = unpack(redis.call("HMGET", record, "state", "response", "entry"))
if state ~= "queued" then return response end
redis.call("HSET", record, "state", "done", "response", ARGV[1])
acknowledge(stream, entry)
return ARGV[1]
]]

--- "done" and "busy" leave the worker nothing to do, and "no_record" only a dead letter. With "run",
--- "expired" or "lapsed" it holds the reservation and owes a response.
M.RESERVE = CONSTANTS
  .. NOW
  .. STEPS
  .. [[
local record, stream = unpack(KEYS)
local id, entry, holder, lease_ms, most_attempts = unpack(ARGV)
local version, state, held_by, verdict, lease_end, deadline, attempts, reply_to = unpack(redis.call("HMGET",
  record, "version", "state", "holder", "verdict", "lease_end_ms", "deadline_ms", "attempts", "reply_to"))
if version ~= VERSION then return "no_record" end
if state == "done" then
  reply(reply_to, id, redis.call("HGET", record, "response"))
  acknowledge(stream, entry)
  return "done"
end
if held_by == holder then return verdict end
if state == "reserved" and tonumber(lease_end) > now then return "busy" end
attempts = (tonumber(attempts) or 0) + 1
local is_late = now > tonumber(deadline)
if attempts == 1 then
  verdict = is_late and "expired" or "run"
else
  verdict = (is_late or attempts > tonumber(most_attempts)) and "lapsed" or "run"
end
redis.call("HSET", record, "state", "reserved", "holder", holder, "verdict", verdict, "attempts", attempts,
  "lease_end_ms", now + lease_ms)
return verdict
]]

--- Claiming the entry again keeps other workers from taking it for abandoned.
M.RENEW = CONSTANTS
  .. NOW
  .. [[
local record, stream = unpack(KEYS)
local entry, holder, lease_ms, consumer = unpack(ARGV)
local state, held_by = unpack(redis.call("HMGET", record, "state", "holder"))
if state ~= "reserved" or held_by ~= holder then return 0 end
redis.call("HSET", record, "lease_end_ms", now + lease_ms)
redis.call("XCLAIM", stream, GROUP, consumer, 0, entry, "JUSTID")
return 1
]]

--- Records the response, sends it, and acknowledges. A worker that has lost the reservation leaves all three
--- to the one that took it. Returns 1 if the response was recorded.
M.FINISH = CONSTANTS
  .. STEPS
  .. [[
local record, stream, dead = unpack(KEYS)
local id, entry, holder, response, reason, body, most_dead, keep_dead_ms = unpack(ARGV)
local state, held_by, reply_to = unpack(redis.call("HMGET", record, "state", "holder", "reply_to"))
if holder ~= "" and state then
  if held_by ~= holder then return 0 end
  redis.call("HSET", record, "state", "done", "response", response)
  reply(reply_to, id, response)
end
if acknowledge(stream, entry) and reason then
  redis.call("XADD", dead, "MAXLEN", most_dead, "*", "version", VERSION, "reason", reason, "id", id,
    "entry", entry, "body", body)
  redis.call("PEXPIRE", dead, keep_dead_ms)
end
return state and 1 or 0
]]

local FORGET_DEAD_WORKERS = [[
local latest = 0
local fields = redis.call("HGETALL", KEYS[1])
for index = 1, #fields, 2 do
  local expiry = fields[index]:find("^worker:") and tonumber(fields[index + 1])
  if expiry and expiry <= now then
    redis.call("HDEL", KEYS[1], fields[index])
  elseif expiry then
    latest = math.max(latest, expiry)
  end
end
]]

--- Keeps a worker in the discovery record, and the stream and its group in being. Returns the app that
--- provides the namespace, which is another if that was there first.
M.ANNOUNCE = CONSTANTS
  .. NOW
  .. FORGET_DEAD_WORKERS
  .. [[
local discovery, stream = unpack(KEYS)
local worker, app, operations, life_ms, keep_stream_ms = unpack(ARGV)
local owner = redis.call("HGET", discovery, "app")
if latest > 0 and owner and owner ~= app then return owner end
redis.pcall("XGROUP", "CREATE", stream, GROUP, "0", "MKSTREAM")
for _, consumer in ipairs(redis.call("XINFO", "CONSUMERS", stream, GROUP)) do
  local name, pending = consumer[2], consumer[4]
  if pending == 0 and name ~= worker and redis.call("HEXISTS", discovery, "worker:" .. name) == 0 then
    redis.call("XGROUP", "DELCONSUMER", stream, GROUP, name)
  end
end
redis.call("PEXPIRE", stream, keep_stream_ms)
redis.call("HSET", discovery, "version", VERSION, "app", app, "operations", operations,
  "worker:" .. worker, now + life_ms)
redis.call("PEXPIREAT", discovery, math.max(latest, now + life_ms))
return app
]]

--- The discovery record ends with its last worker.
M.LEAVE = NOW
  .. 'redis.call("HDEL", KEYS[1], "worker:" .. ARGV[1])\n'
  .. FORGET_DEAD_WORKERS
  .. [[
return redis.call("PEXPIREAT", KEYS[1], latest)
]]

return M
