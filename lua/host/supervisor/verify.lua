--- Tries everything of an app that is otherwise loaded on first use: its Lua, each agent's tools, and
--- profiles.
local failure = require("host.failure")

local M = {}

---@param app supervisor.App
---@return table<string, string> places by the profile's name: where the descriptor names it, or ""
local function profiles_of(app)
  local places, runtimes = { strict = "", executor = "" }, { app.descriptor.runtime }
  for path in pairs(app.sources) do
    places[path:match("^profiles/([%w_-]+)%.lua$") or "strict"] = ""
  end
  for _, agent in pairs(app.descriptor.agents) do
    runtimes[#runtimes + 1] = agent.runtime
  end
  for _, runtime in ipairs(runtimes) do
    if runtime.profile then
      places[runtime.profile] = app.file .. ":" .. runtime.profile_line .. ": "
    end
  end
  return places
end

---@param app supervisor.App
---@param load_agent fun(agent: string)
---@return {faults: string[], notes: string[]}
function M.all(app, load_agent)
  local found, seen = { faults = {}, notes = {} }, {}
  local function add(list, message)
    if message and not seen[message] then
      list[#list + 1], seen[message] = app.scrub(message), true
    end
  end
  for path, text in pairs(app.sources) do
    add(found.faults, (select(2, load(text, "@" .. path, "t"))))
  end
  if not found.faults[1] then
    for agent in pairs(app.descriptor.agents) do
      local _, problem = failure.catch(load_agent, agent)
      add(found.faults, problem and problem.message)
    end
    for name, place in pairs(profiles_of(app)) do
      local inspection = app.policy:inspect({
        profile = name,
        profile_place = place,
        request = {
          kind = "execution",
          app = app.id,
          agent = "main",
          identity = { user = "", roles = {}, permissions = {} },
        },
        descriptor_limits = {},
        call_limits = {},
        caller_environment = {},
      })
      local raised = not inspection.decision and table.remove(inspection.faults) or nil
      for _, fault in ipairs(inspection.faults) do
        add(found.faults, fault)
      end
      -- A profile that is a function may turn a made-up request away on purpose.
      if raised and (app.sources["profiles/" .. name .. ".lua"] or ""):find("%f[%w]return%s+function") then
        add(found.notes, ("the profile '%s' refuses a request without a user: %s"):format(name, raised))
      else
        add(found.faults, raised)
      end
    end
  end
  table.sort(found.faults)
  return found
end

return M
