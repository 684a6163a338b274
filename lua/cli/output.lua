--- What the subcommands print.
local errors = require("base.errors")
local json = require("base.json")
local terminal = require("base.terminal")

local M = {}

local EXIT_BROKEN_PIPE = 141

--- Raises a failure, unless the reader has only left: that ends the process quietly, as after `| head`.
---@param problem string? of a write
function M.check_written(problem)
  if problem and problem:find("Broken pipe", 1, true) then
    os.exit(EXIT_BROKEN_PIPE)
  elseif problem then
    errors.raise("unavailable", "cannot write the output: " .. problem)
  end
end

---@param bytes string
function M.write(bytes)
  M.check_written(select(2, io.stdout:write(bytes)) or select(2, io.stdout:flush()))
end

---@return boolean
function M.terminal_likes_color()
  return (os.getenv("NO_COLOR") or "") == "" and os.getenv("TERM") ~= "dumb"
end

---@param value any
---@return string
function M.json_line(value)
  return terminal.harmless_json(assert(json.encode(value, { repair = true, max_depth = 200 }))) .. "\n"
end

--- A program chooses some of what the audit holds, so no control character reaches the terminal.
---@param value any
---@return string
local function cell_text(value)
  local text = (value == nil or value == json.null) and "-" or tostring(value)
  return terminal.printable_line(text)
end

---@param rows table<string, any>[]
---@param columns string[]
---@return string
function M.table(rows, columns)
  local lines = {}
  for position, column in ipairs(columns) do
    local cells, width = { column:upper() }, #column
    for index, row in ipairs(rows) do
      cells[index + 1] = cell_text(row[column])
      width = math.max(width, #cells[index + 1])
    end
    for index, cell in ipairs(cells) do
      local padding = position < #columns and (" "):rep(width - #cell + 2) or "\n"
      lines[index] = (lines[index] or "") .. cell .. padding
    end
  end
  return table.concat(lines)
end

return M
