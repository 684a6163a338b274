--- What `airlock check` has found, each thing once.
local M = {}

---@class checking.Finding
---@field severity "error"|"warning"
---@field file string as the user would open it
---@field line integer
---@field message string

---@class checking.Findings
---@field list checking.Finding[]
---@field has_bad_descriptor boolean? so part of it is missing
---@field private seen table<string, true>
---@field private descriptor string its path as given
local Findings = {}
Findings.__index = Findings

---@param descriptor string the app's, or the profile that is checked alone
---@return checking.Findings
function M.new(descriptor)
  return setmetatable({ list = {}, seen = {}, descriptor = descriptor }, Findings)
end

--- A file of the app is named from the app's directory.
---@private
---@param file string
---@return string
function Findings:path_of(file)
  local is_whole = file == self.descriptor or file:find("^%.?/") or file:find("^shipped:")
  return ((is_whole and file or (self.descriptor:match("^.*/") or "") .. file):gsub("^%./", ""))
end

--- Takes a line for each finding, as "file:line: message". A line with no place goes on with the one before.
---@param severity "error"|"warning"
---@param text string
---@param fallback string? the place for a first line without one
function Findings:add(severity, text, fallback)
  local last
  for line in text:gmatch("[^\n]+") do
    local file, number, message = line:match("^(%S.-):(%d+): (.*)$")
    if not file and not last then
      file, number = (fallback or self.descriptor .. ":1"):match("^(.*):(%d+)$")
    end
    if file then
      last =
        { severity = severity, file = self:path_of(file), line = tonumber(number), message = message or line }
      local key = last.file .. ":" .. number .. last.message
      self.list[#self.list + 1], self.seen[key] = not self.seen[key] and last or nil, true
    else
      last.message = last.message .. "\n    " .. line
    end
  end
end

---@param place string?
---@param message string
---@param ... any to format it with
function Findings:error(place, message, ...)
  self:add("error", (place or self.descriptor .. ":1") .. ": " .. message:format(...))
end

--- What is shipped is not the author's to answer for.
---@param place string?
---@param message string
---@param ... any to format it with
function Findings:warn(place, message, ...)
  if place and not place:find("^shipped:") then
    self:add("warning", place .. ": " .. message:format(...))
  end
end

--- Errors first, and then by place.
---@return checking.Finding[]
function Findings:sorted()
  local function key(finding)
    return ("%s %s\0%09d %s"):format(finding.severity, finding.file, finding.line, finding.message)
  end
  table.sort(self.list, function(a, b)
    return key(a) < key(b)
  end)
  return self.list
end

return M
