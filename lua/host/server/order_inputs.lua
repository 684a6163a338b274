--- The `inputs` of a request: files by name, each as text, as base64, or as a reference into the hosting.
local errors = require("base.errors")
local inputs = require("host.execution.inputs")
local json = require("base.json")

local M = {}

local MAX_INPUTS, LONGEST_NAME, LONGEST_PART = 10000, 1024, 255
local FILE_MODE = tonumber("644", 8)

---@param name string
---@param problem string
local function refuse(name, problem)
  errors.invalid("the input '" .. name:sub(1, 200):gsub("%c", "?") .. "' " .. problem)
end

---@param name string
---@return string name without "." and empty parts
local function normalize(name)
  local parts = {}
  for part in name:gmatch("[^/]+") do
    if part == ".." or name:find("^/") then
      refuse(name, "must be a relative path without '..'")
    elseif #part > LONGEST_PART or #name > LONGEST_NAME or part:find("%c") then
      refuse(name, "must have at most 1,024 bytes, 255 between slashes, and no control characters")
    end
    parts[#parts + 1] = part ~= "." and part or nil
  end
  if #parts == 0 or name:find("/$") then
    refuse(name, "must name a file")
  end
  return table.concat(parts, "/")
end

--- Also as encoders wrap it in lines, leave out its padding, or use the alphabet for URLs.
---@param text string
---@return string?
local function from_base64(text)
  local plain = text:gsub("%s+", ""):gsub("[-_]", { ["-"] = "+", _ = "/" })
  return require("native.json").from_base64(plain .. ("="):rep(-#plain % 4))
end

---@param name string
---@param given any
---@return string form, string value
local function read_content(name, given)
  local form, value, count = nil, nil, 0
  for key, item in pairs(json.type(given) == "object" and given or {}) do
    if item ~= json.null then
      form, value, count = key, item, count + 1
    end
  end
  if count ~= 1 or type(value) ~= "string" or not (form == "text" or form == "base64" or form == "ref") then
    refuse(name, 'must be {"text": "..."}, {"base64": "..."} or {"ref": "hosted:..."}')
  end
  ---@cast form any
  return form, value --[[@as string]]
end

---@param name string
---@param ref string
---@return string key
local function read_reference(name, ref)
  local keys = errors.catch(function()
    return select(2, inputs.split_references({ ref }))
  end)
  if name:find("/") then
    refuse(name, "is hosted, so its name cannot have a slash")
  end
  return select(2, next(keys or {})) or refuse(name, "has no usable ref; copy the 'ref' of an artifact")
end

---@param given table<string, any>
---@return execution.Input[] inputs each folder before its files
---@return table<string, string> references
function M.parse(given)
  local files, references, types = {}, {}, {}
  local function claim(name, kind)
    if types[name] and (kind == "file" or types[name] == "file") then
      refuse(name, kind == types[name] and "is given twice" or "is given both as a file and as a folder")
    elseif #files >= MAX_INPUTS then
      errors.invalid("inputs may have at most 10,000 files and folders")
    end
    local is_new = not types[name]
    types[name] = kind
    return is_new
  end
  for written, content in pairs(given) do
    local name = normalize(written)
    for slash in name:gmatch("()/") do
      local folder = name:sub(1, slash - 1)
      files[#files + 1] = claim(folder, "directory") and { name = folder, type = "directory", size = 0 }
        or nil
    end
    claim(name, "file")
    local form, value = read_content(written, content)
    if form == "ref" then
      references[name] = read_reference(name, value)
    else
      local data = form == "text" and value or from_base64(value) or refuse(written, "is not valid base64")
      files[#files + 1] = { name = name, type = "file", data = data, size = #data, mode = FILE_MODE }
    end
  end
  return files, references
end

return M
