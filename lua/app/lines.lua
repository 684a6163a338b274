--- The line of each key of a descriptor, so that a rule can be named by its place.
local M = {}

--- What lies beneath these is the author's own data.
local FREE_FORM = { settings = true, config = true }

---@param lines table<string, integer>
---@param node yaml.Node
---@param prefix string
local function add(lines, node, prefix)
  for index, item in ipairs(node.items) do
    lines[prefix .. index] = item.line
    add(lines, item, prefix .. index .. ".")
  end
  for _, entry in ipairs(node.entries) do
    lines[prefix .. entry.key] = entry.line
    if prefix == "" or not FREE_FORM[entry.key] or prefix == "config.agents." then
      add(lines, entry.value, prefix .. entry.key .. ".")
    end
  end
end

---@param tree yaml.Node
---@return table<string, integer> lines by paths such as "config.agents.main.tools.1.allowed"
function M.of(tree)
  local lines = {}
  add(lines, tree, "")
  return lines
end

--- "app.yaml:line" of a key, or else of the nearest one above it.
---@param app {file: string, descriptor: app.Descriptor}
---@param path string
---@return string
function M.place(app, path)
  local lines = app.descriptor.lines or {}
  while path and not lines[path] do
    path = path:match("^(.*)%.")
  end
  return app.file:match("[^/]*$") .. ":" .. (lines[path or ""] or 1)
end

return M
