--- `ctx.smtp`. Requiring this loads libcurl.
local check = require("policy.check")
local crypto = require("native.crypto")
local json = require("base.json")
local mail_text = require("supervisor.mail_text")
local native = require("native.smtp")
local scheduler = require("supervisor.scheduler")
local semaphore = require("base.semaphore")
local task = require("base.task")

local M = {}

local MAX_RECIPIENTS, MAX_ADDRESS_BYTES = 100, 254
--- Each takes a thread.
local deliveries = semaphore.new(16)

local SERVER = check.record({
  url = check.where("an smtp:// or smtps:// URL", function(value)
    return type(value) == "string" and value:find("^smtps?://[!-~]+$")
  end),
  username = check.text,
  password = check.text,
  allow_plain_text = check.of_type("boolean"),
}, { "url" })

local address = check.where("an address such as ana@example.org", function(value)
  return type(value) == "string"
    and #value <= MAX_ADDRESS_BYTES
    and value:find("^[%w.!#$%%&'*+/=?^_`{|}~-]+@[%w.-]+$")
end)

local utf8 = check.where("text in UTF-8", function(value)
  return type(value) == "string" and json.is_utf8(value)
end)

local MAIL = check.record({
  from = address,
  to = function(value, name)
    local list = type(value) == "table" and check.list(address)(value, name) or { address(value, name) }
    return #list >= 1 and #list <= MAX_RECIPIENTS and list
      or error(name .. " must have 1 to 100 addresses", 0)
  end,
  subject = function(value, name)
    return utf8(value, name):find("%c") and error(name .. " must be one line", 0) or value
  end,
  text = utf8,
  id = check.matching("letters, digits, '.', '_' and '-'", "^[%w._-]+$"),
}, { "from", "to", "subject", "text" })

---@param server table
---@param recipients string[]
---@param message string
---@param on_cancel fun(cancel: fun())
---@return string? failure, boolean? is_in_doubt
function M.deliver(server, recipients, message, on_cancel)
  local is_cancelled, delivery = false, nil
  on_cancel(function()
    is_cancelled = true
    if delivery then
      delivery:close()
    end
  end)
  return deliveries:take(function()
    if is_cancelled then
      return "cancelled"
    end
    return task.await(function(notify)
      delivery = native.start(server, recipients, message, notify)
    end)
  end)
end

--- Returns the Message-ID's first part. A fault in the mail is returned, since it often comes from a program.
---@param server table
---@param mail tools.Mail
---@return string? id, policy.Denial? problem
function M.send(server, mail)
  server = SERVER(server, "server")
  local is_valid, checked = pcall(MAIL, mail, "mail")
  if not is_valid then
    return nil, { code = "bad_mail", message = checked }
  end
  checked.id, server.from = checked.id or crypto.random_hex(16), checked.from
  local message = mail_text.compose(checked)
  local failure, is_in_doubt = scheduler.wait(function(on_cancel)
    return M.deliver(server, checked.to, message, on_cancel)
  end)
  if is_in_doubt then
    return nil, { code = "outcome_unknown", message = "the server may have taken the mail: " .. failure }
  elseif failure then
    return nil, { code = "mail_not_sent", message = failure }
  end
  return checked.id
end

return M
