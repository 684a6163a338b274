--- Sends mail in the calling user's name.
local M = {}

M["provider.about"] = {
  run = function()
    return { title = "Mail", actions = { send = "payload: to (an address or a list), subject, text" } }
  end,
}

M["object.action.send"] = {
  grants = { "mail:send" },
  account = { provider = "postroom", claims = { "smtp.submit" } },
  run = function(ctx, request)
    local id, problem = ctx.smtp.send(ctx.config.smtp, {
      from = ctx.identity.user .. "@" .. ctx.config.domain, -- the sender is never a parameter
      to = request.payload.to,
      subject = request.payload.subject,
      text = request.payload.text,
      id = ctx.call_id,
    })
    return id and { message_id = id .. "@" .. ctx.config.domain }, problem
  end,
}

return M
