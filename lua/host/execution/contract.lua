--- The files that a caller declares a program will make.
local errors = require("base.errors")
local json = require("base.json")

local M = {}

local MAX_ENTRIES = 256
--- The contract reaches the program in one environment variable, which Linux limits to 128 KiB.
local MAX_BYTES = 100 * 1024
local LONGEST_NAME, LONGEST_PART = 1024, 255

---@class execution.Declared
---@field filepath string relative to FILES_DIR
---@field description string
---@field visibility "external"|"internal"

--- "x", "files/x" and "turn_7/files/x" are the same file.
---@param name string
---@return string? filepath, string? problem
local function normalize(name)
  if name:find("^/") or ("/" .. name .. "/"):find("/%.%./") then
    return nil, "must be a relative path without '..'"
  elseif #name > LONGEST_NAME or name:find("%c") or not json.is_utf8(name) then
    return nil, "must be UTF-8 text of at most 1,024 bytes, without control characters"
  end
  local parts = {}
  for part in name:gmatch("[^/]+") do
    if #part > LONGEST_PART then
      return nil, "has a part longer than 255 bytes"
    end
    parts[#parts + 1] = part ~= "." and part or nil
  end
  if #parts == 0 or name:find("/$") then
    return nil, "must name a file"
  end
  local path = table.concat(parts, "/")
  return path:match("^turn_[^/]+/files/(.+)") or path:match("^files/(.+)") or path
end

---@param entry any
---@return table
local function read_table(entry)
  local check = require("policy.check")
  local fields =
    { filepath = check.text, description = check.text, visibility = check.one_of({ "external", "internal" }) }
  local ok, checked = pcall(check.record(fields, { "filepath" }), entry, "entry")
  return ok and checked or errors.raise("bad_input", "a declared file is wrong: " .. checked)
end

---@param entries (string|table)[] names, or {filepath, description, visibility}
---@return execution.Declared[]
function M.parse(entries)
  local contract, by_path = json.array(), {}
  for _, entry in ipairs(entries) do
    local fields = type(entry) == "string" and { filepath = entry } or read_table(entry)
    local filepath, problem = normalize(fields.filepath)
    if not filepath then
      errors.raise("bad_input", "the declared file '" .. fields.filepath:sub(1, 200) .. "' " .. problem)
    end
    ---@cast filepath string
    local declared = {
      filepath = filepath,
      description = fields.description or "",
      visibility = fields.visibility or "external",
    }
    if not by_path[filepath] then
      contract[#contract + 1], by_path[filepath] = declared, declared
    elseif by_path[filepath].visibility ~= declared.visibility then
      errors.raise("bad_input", "'" .. filepath .. "' is declared both internal and external")
    end
  end
  if #contract > MAX_ENTRIES or #contract > 0 and not json.encode(contract, { max_bytes = MAX_BYTES }) then
    errors.raise("bad_input", "at most 256 files can be declared, in at most 100 KiB of text")
  end
  return contract
end

return M
