--- Makes a target for a reader of decoded JSON. Mutating text seldom changes a value's type, so the bytes
--- after the first NUL each put an awkward value in place of one in the document.
local json = require("base.json")

local AWKWARD = [=[[null, true, false, 0, -1, 0.5, 1e400, 12345678901234567890, "", "\u0000", "..",
  [], {}, [null], [[]], {"a": null}]]=]

local function slots_in(value, slots)
  if json.type(value) == "object" or json.type(value) == "array" then
    local keys = {}
    for key in pairs(value) do
      keys[#keys + 1] = key
    end
    table.sort(keys)
    for _, key in ipairs(keys) do
      slots[#slots + 1] = { value, key }
      slots_in(value[key], slots)
    end
  end
  return slots
end

return function(documents, read)
  local seeds = {}
  for index, document in ipairs(documents) do
    seeds[2 * index - 1], seeds[2 * index] = document, document .. "\0\1\1"
  end
  return {
    seeds = seeds,
    run = function(input)
      local text, edits = input:match("^(%Z*)%z?(.*)$")
      local value = json.decode(text, { max_depth = 20 })
      local slots = slots_in(value, {})
      for where, what in edits:sub(1, #slots > 0 and 8 or 0):gmatch("(.)(.)") do
        local slot, awkward = slots[where:byte() % #slots + 1], assert(json.decode(AWKWARD))
        slot[1][slot[2]] = awkward[what:byte() % #awkward + 1]
      end
      if value ~= nil then
        read(value)
      end
    end,
  }
end
