--- Whether the user has agreed to what a tool needs.
local M = {}

---@class policy.GrantQuestion
---@field tool_id string
---@field needed string[] the tool's `grants`
---@field identity execution.Identity
---@field consent_url string? with a place for `{claims}`

---@param text string
---@return string
local function url_escape(text)
  return (
    text:gsub("[^%w._~:-]", function(character)
      return string.format("%%%02X", character:byte())
    end)
  )
end

---@param template string?
---@param claims string[]
---@return string?
local function consent_link(template, claims)
  local escaped = {}
  for index, claim in ipairs(claims) do
    escaped[index] = url_escape(claim)
  end
  return template and (template:gsub("{claims}", { ["{claims}"] = table.concat(escaped, ",") }))
end

---@param question policy.GrantQuestion
---@return true? ok, policy.Denial? denial
function M.check(question)
  local held, missing = {}, {}
  for _, permission in ipairs(question.identity.permissions) do
    held[permission] = true
  end
  for _, claim in ipairs(question.needed) do
    missing[#missing + 1] = not held[claim] and claim or nil
  end
  if #missing == 0 then
    return true
  end
  local message = "%s needs the user's consent to %s; 'request.permissions' in the context gives it"
  local url = consent_link(question.consent_url, missing)
  return nil,
    {
      code = "consent_required",
      message = message:format(question.tool_id, table.concat(missing, ", ")),
      details = { consent = { reason = "agent_grant_required", claims = missing, url = url } },
    }
end

return M
