--- What a file's extension promises, and whether its first and last bytes keep that promise.
local M = {}

---@alias content.Test fun(summary: native.FileSummary): any

---@param opening string a pattern
---@param closing string? text near the end, whose absence shows a file that was cut short
---@return content.Test
local function signature(opening, closing)
  return function(summary)
    return summary.head:find(opening) and (not closing or summary.tail:find(closing, 1, true))
  end
end

--- Any encoding will do, but only UTF-16 and UTF-32, which have a byte order mark, contain NUL.
---@type content.Test
local function text(summary)
  return summary.head:find("^\255\254") or summary.head:find("^\254\255") or not summary.head:find("%z")
end

---@param needed string?
---@return content.Test
local function markup(needed)
  return function(summary)
    local is_wide = summary.head:find("%z")
    local opens = summary.head:gsub("^\239\187\191", ""):find("^%s*<")
    local has_needed = not needed or summary.head:find(needed, 1, true) or summary.tail:find(needed, 1, true)
    return text(summary) and (is_wide or opens and has_needed and summary.tail:find(">%s*$"))
  end
end

---@type content.Test
local function whole_json(summary)
  return summary.is_json
end

local zip = signature("^PK[\3\5][\4\6]", "PK\5\6")
local jpeg = signature("^\255\216\255", "\255\217")
local OFFICE = "application/vnd.openxmlformats-officedocument."

---@type table<string, {[1]: string, [2]: content.Test?}>
local KINDS = {
  csv = { "text/csv", text },
  docx = { OFFICE .. "wordprocessingml.document", zip },
  gif = { "image/gif", signature("^GIF8[79]a", ";") },
  gz = { "application/gzip", signature("^\31\139") },
  htm = { "text/html", text },
  html = { "text/html", text },
  ipynb = { "application/x-ipynb+json", whole_json },
  jpeg = { "image/jpeg", jpeg },
  jpg = { "image/jpeg", jpeg },
  json = { "application/json", whole_json },
  jsonl = { "application/jsonl", text },
  log = { "text/plain" },
  md = { "text/markdown", text },
  mp3 = { "audio/mpeg" },
  mp4 = { "video/mp4", signature("^....ftyp") },
  parquet = { "application/vnd.apache.parquet", signature("^PAR[1E]", "PAR") },
  pdf = { "application/pdf", signature("%%PDF%-", "%%EOF") },
  png = { "image/png", signature("^\137PNG\r\n\26\n", "IEND") },
  pptx = { OFFICE .. "presentationml.presentation", zip },
  py = { "text/x-python", text },
  sqlite = { "application/vnd.sqlite3", signature("^SQLite format 3") },
  svg = { "image/svg+xml", markup("svg") },
  tar = { "application/x-tar" },
  tgz = { "application/gzip", signature("^\31\139") },
  tsv = { "text/tab-separated-values", text },
  txt = { "text/plain", text },
  wav = { "audio/wav", signature("^RIFF....WAVE") },
  webp = { "image/webp", signature("^RIFF....WEBP") },
  xlsx = { OFFICE .. "spreadsheetml.sheet", zip },
  xml = { "application/xml", markup() },
  yaml = { "application/yaml", text },
  yml = { "application/yaml", text },
  zip = { "application/zip", zip },
}

--- An extension that is not listed promises nothing.
---@param name string
---@param summary native.FileSummary
---@return string mime, boolean valid
function M.judge(name, summary)
  local kind = KINDS[(name:match("%.(%w+)$") or ""):lower()] or { "application/octet-stream" }
  return kind[1], not kind[2] or not not kind[2](summary)
end

return M
