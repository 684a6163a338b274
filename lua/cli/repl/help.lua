--- What each command says of itself, and help().
local display = require("cli.repl.display")
local errors = require("base.errors")
local suggest = require("policy.suggest")
local tables = require("base.tables")

local M = {}

---@class repl.Topic
---@field group string
---@field name string
---@field usage string
---@field summary string
---@field details string?

local GROUPS = { "Sessions", "Executions", "Either of them", "Tools and policy", "General" }
local FOOTER = [[
help(call) or help("run") tells more. Everything else is Lua; `json` encodes and decodes,
and `_` is the last value. Commands return plain tables, which only look like reports.
]]

---@type repl.Topic[]
local topics = {}
---@type table<function, repl.Topic>
local by_function = {}

--- Returns a function that documents a command, and puts it in `owner` under the name in its usage.
---@param group string
---@param owner table
---@return fun(text: string[], command: function) define takes the usage, a summary and perhaps details
function M.definer(group, owner)
  return function(text, command)
    local name = text[1]:match("([%w_]+)%(")
    local topic = { group = group, name = name, usage = text[1], summary = text[2], details = text[3] }
    topics[#topics + 1], by_function[command], owner[name] = topic, topic, command
  end
end

---@param value any
---@return boolean
function M.knows(value)
  return type(value) == "function" and by_function[value] ~= nil
end

---@return string[]
function M.names()
  return tables.map(topics, "name")
end

---@return string
local function overview()
  local lines = {}
  for _, group in ipairs(GROUPS) do
    lines[#lines + 1] = display.paint("bold", group)
    for _, topic in ipairs(topics) do
      lines[#lines + 1] = topic.group == group and ("  %-32s%s"):format(topic.usage, topic.summary) or nil
    end
  end
  return table.concat(lines, "\n") .. "\n\n" .. FOOTER
end

---@param subject any a command or its name; nil for all
---@return string
function M.of(subject)
  if subject == nil or by_function[subject] and by_function[subject].name == "help" then
    return overview()
  end
  local texts, name = {}, type(subject) == "string" and subject:match("([%w_]*)[()]*$")
  for _, topic in ipairs(topics) do
    if topic == by_function[subject] or topic.name == name then
      local text = topic.summary .. "." .. (topic.details and "\n" .. topic.details or "")
      texts[#texts + 1] = display.paint("bold", topic.usage) .. "\n" .. text:gsub("[^\n]+", "  %0") .. "\n"
    end
  end
  if not texts[1] then
    local hint = name and suggest.hint(name, M.names()) or "give a command or its name"
    errors.raise("usage", "there is no help on that; " .. hint)
  end
  return table.concat(texts)
end

return M
