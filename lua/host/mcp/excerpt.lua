--- Text of any length, cut down to what a model should be given.
local json = require("base.json")

local M = {}

---@class mcp.Excerpt
---@field private half integer
---@field private head string
---@field private tail string[]
---@field private tail_bytes integer
---@field private total number
local Excerpt = {}
Excerpt.__index = Excerpt

---@param max_bytes integer
---@return mcp.Excerpt
function M.new(max_bytes)
  return setmetatable({ half = max_bytes / 2, head = "", tail = {}, tail_bytes = 0, total = 0 }, Excerpt)
end

---@param text string
function Excerpt:add(text)
  local room = self.half - #self.head
  self.head, self.total = self.head .. text:sub(1, room), self.total + #text
  table.insert(self.tail, text:sub(room + 1))
  self.tail_bytes = self.tail_bytes + math.max(#text - room, 1)
  if self.tail_bytes > 2 * self.half then
    self.tail = { table.concat(self.tail):sub(-self.half) }
    self.tail_bytes = #self.tail[1]
  end
end

--- The beginning and the end, with a note between them if something is missing.
---@return string
function Excerpt:text()
  local tail = table.concat(self.tail):sub(-self.half)
  local missing = self.total - #self.head - #tail
  local note = missing > 0 and ("\n[... %d bytes left out ...]\n"):format(missing) or ""
  return json.repair(self.head .. note .. tail)
end

--- The output of a program under headings, and then how it ended.
---@param stdout mcp.Excerpt
---@param stderr mcp.Excerpt
---@param ending string
---@return string
function M.report(stdout, stderr, ending)
  local parts = {}
  for _, part in ipairs({ { "", stdout:text() }, { "[stderr]\n", stderr:text() } }) do
    parts[#parts + 1] = part[2] ~= "" and part[1] .. part[2]:gsub("\n$", "") or nil
  end
  parts[#parts + 1] = "[airlock] " .. ending
  return table.concat(parts, "\n")
end

M.STREAM_BYTES = 24 * 1024

return M
