--- Git's configuration files, read as git reads them and edited in place. Time is linear in the text.
local M = {}

--- Far beyond any real file. They bound the memory that a hostile one can take.
local MAX_SETTINGS = 20000
local LONGEST_HEADER = 1024

local BYTE_ORDER_MARK = "\239\187\191"
local UNQUOTED_RUN = '^([^"\\\n#;]*[^"\\\n#; \t\r])()'
local ESCAPES = { n = "\n", t = "\t", b = "\b", ["\\"] = "\\", ['"'] = '"' }

---@class policy.GitSetting
---@field name string as `git config --list` prints it
---@field section string
---@field subsection string?
---@field key string
---@field value string|true `true` for a key without "="
---@field first integer where its key starts
---@field last integer the byte before the line feed that ends it

---@param text string
---@param at integer
---@return integer at the next line feed, or just past the text
local function line_end(text, at)
  return text:find("\n", at, true) or #text + 1
end

---@param text string
---@param at integer just past the opening quote
---@return string? subsection, integer? after
local function read_subsection(text, at)
  local pieces = {}
  for _ = 1, LONGEST_HEADER do
    local plain, mark, after = text:match('^([^"\\\n]*)(.?.?)()', at)
    pieces[#pieces + 1], at = plain, after
    if mark == '"]' then
      return table.concat(pieces), after
    elseif not mark:find("^\\[^\n]") then
      return nil
    end
    pieces[#pieces + 1] = mark:sub(2)
  end
end

---@param text string
---@param at integer just past "["
---@return string? header such as "remote.origin"
---@return integer? after
local function read_header(text, at)
  local section, after = text:match("^([%w.-]*)()", at)
  if section ~= "" and text:sub(after, after) == "]" then
    return section:lower(), after + 1
  end
  local quoted = text:match('^[ \t\r]+"()', after)
  if quoted then
    local subsection, past = read_subsection(text, quoted)
    return subsection and section:lower() .. "." .. subsection, past
  end
end

--- Blanks outside quotes count only between other things. Git before 2.45 turns each into a space.
---@param text string
---@param at integer just past "="
---@return string? value, integer? stop
local function read_value(text, at)
  local pieces, blanks, quoted = {}, "", false
  while true do
    local char, piece = text:sub(at, at), ""
    if char == "" or char == "\n" or not quoted and (char == "#" or char == ";") then
      return not quoted and table.concat(pieces) or nil, line_end(text, at)
    elseif not quoted and (char == " " or char == "\t" or char == "\r") then
      blanks, at = text:match("^([ \t\r]+)()", at)
    else
      if char == '"' then
        quoted, at = not quoted, at + 1
      elseif char ~= "\\" then
        piece, at = text:match(quoted and '^([^"\\\n]+)()' or UNQUOTED_RUN, at)
      elseif at == #text or text:find("^\r?\n", at + 1) then
        at = math.min(line_end(text, at), #text) + 1
      else
        piece, at = ESCAPES[text:sub(at + 1, at + 1)], at + 2
      end
      if not piece then
        return nil
      end
      piece, blanks = pieces[1] and blanks .. piece or piece, ""
      pieces[#pieces + 1] = piece ~= "" and piece or nil
    end
  end
end

---@param text string
---@param first integer
---@param header string
---@return policy.GitSetting?
local function read_setting(text, first, header)
  local key, after = text:match("^(%a[%w-]*)[ \t]*()", first)
  local value, stop
  if not key then
    return nil
  elseif text:sub(after, after) == "=" then
    value, stop = read_value(text, after + 1)
  elseif after > #text or text:find("^\r?\n", after) then
    value, stop = true, line_end(text, after)
  end
  return value
    and {
      name = header .. "." .. key:lower(),
      section = header:match("^[^.]*"),
      subsection = header:match("%.(.*)"),
      key = key:lower(),
      value = value,
      first = first,
      last = stop - 1,
    }
end

---@param text string
---@param at integer
---@return nil, string
local function malformed(text, at)
  return nil, ("line %d is malformed"):format(select(2, text:sub(1, at):gsub("\n", "")) + 1)
end

--- Stricter than git in refusing NUL bytes, which git takes as the end of a name or a value, and keys
--- outside any section.
---@param text string
---@return policy.GitSetting[]? settings, string? problem
function M.parse(text)
  if text:find("\0", 1, true) then
    return nil, "it has a NUL byte"
  end
  local settings, header = {}, nil
  local at = text:find("[^ \t\r\n]", text:sub(1, 3) == BYTE_ORDER_MARK and 4 or 1)
  while at do
    local char, after = text:sub(at, at), nil
    if char == "#" or char == ";" then
      after = line_end(text, at)
    elseif char == "[" then
      header, after = read_header(text, at + 1)
    elseif header then
      local setting = read_setting(text, at, header)
      settings[#settings + 1], after = setting, setting and setting.last + 1
    end
    if not after then
      return malformed(text, at)
    elseif #settings > MAX_SETTINGS or header and #header > LONGEST_HEADER then
      return nil, "it has too many settings, or too long a section name"
    end
    at = text:find("[^ \t\r\n]", after)
  end
  return settings
end

---@param settings policy.GitSetting[]
---@return table<string, table<string|true, true>> values by name
function M.values_by_name(settings)
  local values = {}
  for _, setting in ipairs(settings) do
    values[setting.name] = values[setting.name] or {}
    values[setting.name][setting.value] = true
  end
  return values
end

--- A setting as it was written, fit to be followed by a line feed and more settings.
---@param text string
---@param setting policy.GitSetting
---@return string
function M.source(text, setting)
  local source = text:sub(setting.first, setting.last)
  return source:sub(-1) == "\\" and source .. "\n" or source
end

--- The setting's whole line, unless it shares that with a section's header.
---@param text string
---@param setting policy.GitSetting
---@return integer first, integer last
local function extent_to_remove(text, setting)
  local before = setting.first - 1
  while text:find("^[ \t]", before) do
    before = before - 1
  end
  return before + 1, text:sub(before, before) == "\n" and setting.last + 1 or setting.last
end

--- Puts other settings of the same section, or none, in the place of some. All other bytes stay.
---@param text string
---@param edits {setting: policy.GitSetting, sources: string[]}[] in the order of the text
---@return string
function M.replace(text, edits)
  local pieces, at = {}, 1
  for _, edit in ipairs(edits) do
    local first, last = edit.setting.first, edit.setting.last
    if #edit.sources == 0 then
      first, last = extent_to_remove(text, edit.setting)
    end
    pieces[#pieces + 1], at = text:sub(at, first - 1) .. table.concat(edit.sources, "\n\t"), last + 1
  end
  return table.concat(pieces) .. text:sub(at)
end

--- Text to append to a file, which gives it these settings of one section.
---@param setting policy.GitSetting any of them
---@param sources string[]
---@return string
function M.section(setting, sources)
  local subsection = setting.subsection and ' "' .. setting.subsection:gsub('["\\]', "\\%0") .. '"' or ""
  -- The first line feed ends the file's last line, which may be continued by a backslash.
  return ("\n\n[%s%s]\n\t%s\n"):format(setting.section, subsection, table.concat(sources, "\n\t"))
end

return M
