--- Which IP addresses a request may dial. An address is its 4 or 16 bytes.
local M = {}

---@class policy.Network
---@field bytes string
---@field bits integer

local MAPPED_PREFIX = ("\0"):rep(10) .. "\255\255"

---@param text string
---@return string?
local function parse_v4(text)
  local parts = { text:match("^(%d+)%.(%d+)%.(%d+)%.(%d+)$") }
  for index, part in ipairs(parts) do
    parts[index] = tonumber(part)
    if parts[index] > 255 or part:find("^0%d") then
      return nil
    end
  end
  return parts[1] and string.char(unpack(parts))
end

---@param text string groups between colons, or none
---@return string?
local function parse_groups(text)
  local bytes = ""
  for group in (text == "" and "" or text .. ":"):gmatch("([^:]*):") do
    local value = group:find("^%x%x?%x?%x?$") and tonumber(group, 16)
    if not value then
      return nil
    end
    bytes = bytes .. string.char(math.floor(value / 256), value % 256)
  end
  return bytes
end

---@param text string
---@return string?
local function parse_v6(text)
  local before, after = text:match("^(.-)::(.*)$")
  local head, tail = parse_groups(before or text), parse_groups(after or "")
  if not (head and tail) or (before and #head + #tail > 14) or (not before and #head ~= 16) then
    return nil
  end
  return head .. ("\0"):rep(16 - #head - #tail) .. tail
end

--- Reads "10.0.0.0/8", "fd00::/8" or a single address.
---@param text string
---@return policy.Network?
function M.parse(text)
  local address, bits = text:match("^(.*)/(%d+)$")
  local bytes = parse_v4(address or text) or parse_v6(address or text)
  bits = bytes and (tonumber(bits) or #bytes * 8)
  return bytes and bits <= #bytes * 8 and { bytes = bytes, bits = bits } or nil
end

---@param network policy.Network
---@param address string
---@return boolean
local function contains(network, address)
  local whole, unit = math.floor(network.bits / 8), 2 ^ (8 - network.bits % 8)
  return #address == #network.bytes
    and address:sub(1, whole) == network.bytes:sub(1, whole)
    and math.floor((address:byte(whole + 1) or 0) / unit)
      == math.floor((network.bytes:byte(whole + 1) or 0) / unit)
end

-- stylua: ignore
local NOT_PUBLIC = {
  "0.0.0.0/8", "10.0.0.0/8", "100.64.0.0/10", "127.0.0.0/8", "169.254.0.0/16", "172.16.0.0/12",
  "192.0.0.0/24", "192.0.2.0/24", "192.88.99.0/24", "192.168.0.0/16", "198.18.0.0/15", "198.51.100.0/24",
  "203.0.113.0/24", "224.0.0.0/3",
  "168.63.129.16", -- a cloud's platform service, outside the reserved ranges
  -- All but 2000::/3, and the parts of it that are reserved or wrap an IPv4 address.
  "::/3", "4000::/2", "8000::/1", "2001::/23", "2001:db8::/32", "2002::/16", "3fff::/20",
}

---@param address string
---@param networks string[]
---@return boolean
local function is_in_any(address, networks)
  for _, text in ipairs(networks) do
    local network = M.parse(text)
    if network and contains(network, address) then
      return true
    end
  end
  return false
end

---@param networks string[] each "public", or as `parse` reads it
---@param address string
---@return boolean
function M.allows(networks, address)
  address = address:sub(1, 12) == MAPPED_PREFIX and address:sub(13) or address
  for _, network in ipairs(networks) do
    if network == "public" and not is_in_any(address, NOT_PUBLIC) then
      return true
    end
  end
  return is_in_any(address, networks)
end

return M
