--- Writes a plain-text mail as 7-bit lines, in which nothing that it is given can start a header.
local M = {}

local MAX_LINE_BYTES = 75
--- Bytes of a subject for each encoded word. At three characters each, they fit a line of 76.
local WORD_BYTES = 15

---@class tools.Mail
---@field from string
---@field to string[]
---@field subject string
---@field text string
---@field id string? the part of the Message-ID before the @

---@param character string
---@return string
local function escape(character)
  return ("=%02X"):format(character:byte())
end

--- RFC 2047. A word may not end within a character.
---@param subject string
---@return string
local function encode_subject(subject)
  if #subject <= 68 and not subject:find("[^ -~]") and not subject:find("=?", 1, true) then
    return subject
  end
  local words, word = {}, ""
  local function flush()
    words[#words + 1], word = "=?UTF-8?Q?" .. word:gsub("%W", escape) .. "?=", ""
  end
  for character in subject:gmatch(".[\128-\191]*") do
    if #word >= WORD_BYTES then
      flush()
    end
    word = word .. character
  end
  flush()
  return table.concat(words, "\r\n ")
end

--- Quoted-printable, RFC 2045.
---@param text string
---@param lines string[]
local function add_body(text, lines)
  for line in text:gsub("\r\n", "\n"):gsub("([^\n])$", "%1\n"):gmatch("([^\n]*)\n") do
    local encoded, start = line:gsub("[^ -<>-~]", escape):gsub(" $", escape), 1
    while #encoded - start >= MAX_LINE_BYTES do
      local piece = encoded:sub(start, start + MAX_LINE_BYTES - 1):gsub("=%x?$", "")
      lines[#lines + 1], start = piece .. "=", start + #piece
    end
    lines[#lines + 1] = encoded:sub(start)
  end
end

--- The addresses and the id must have been checked.
---@param mail tools.Mail
---@return string
function M.compose(mail)
  local lines = {
    os.date("!Date: %a, %d %b %Y %H:%M:%S +0000") --[[@as string]],
    "From: " .. mail.from,
    "To: " .. table.concat(mail.to, ",\r\n "),
    "Subject: " .. encode_subject(mail.subject),
    "Message-ID: <" .. mail.id .. mail.from:match("@.*") .. ">",
    "MIME-Version: 1.0",
    "Content-Type: text/plain; charset=utf-8",
    "Content-Transfer-Encoding: quoted-printable",
    "",
  }
  add_body(mail.text, lines)
  return table.concat(lines, "\r\n") .. "\r\n"
end

return M
