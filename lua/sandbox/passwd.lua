--- The files that give a sandbox's user, group and host their names. Each may build on the host's own.
local M = {}

M.USER = "sandbox"
M.HOME = "/home/sandbox"

local BARE_PASSWD =
  "root:x:0:0::/root:/usr/sbin/nologin\nnobody:x:65534:65534::/nonexistent:/usr/sbin/nologin\n"
local BARE_GROUP = "root:x:0:\nnogroup:x:65534:\n"

---@param own_line string
---@param id integer
---@param others string
---@return string
local function with_account(own_line, id, others)
  local lines = { own_line }
  for line in others:gmatch("[^\n]+") do
    local name, number = line:match("^([^:]*):[^:]*:(%d+):")
    lines[#lines + 1] = name and name ~= M.USER and tonumber(number) ~= id and line or nil
  end
  return table.concat(lines, "\n") .. "\n"
end

---@param uid integer
---@param gid integer
---@param others string?
---@return string
function M.passwd(uid, gid, others)
  return with_account(
    ("%s:x:%d:%d::%s:/bin/bash"):format(M.USER, uid, gid, M.HOME),
    uid,
    others or BARE_PASSWD
  )
end

---@param gid integer
---@param others string?
---@return string
function M.group(gid, others)
  return with_account(("%s:x:%d:"):format(M.USER, gid), gid, others or BARE_GROUP)
end

---@param others string?
---@return string
function M.hosts(others)
  return "127.0.0.1 localhost airlock\n" .. (others or "::1 localhost\n")
end

return M
