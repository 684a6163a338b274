--- What to say about a name that is not known.
local M = {}

local LONGEST_WORD = 100
local MAX_LISTED = 12
local SHORTEST_FRAGMENT = 3

--- Edits that turn `a` into `b`. Swapping two neighbours counts as one, being the commonest slip.
---@param a string
---@param b string
---@return integer
local function edit_distance(a, b)
  local before, previous = {}, {}
  for j = 0, #b do
    previous[j] = j
  end
  for i = 1, #a do
    local row = { [0] = i }
    for j = 1, #b do
      local substitution = previous[j - 1] + (a:byte(i) == b:byte(j) and 0 or 1)
      row[j] = math.min(previous[j] + 1, row[j - 1] + 1, substitution)
      if i > 1 and j > 1 and a:byte(i) == b:byte(j - 1) and a:byte(i - 1) == b:byte(j) then
        row[j] = math.min(row[j], before[j - 2] + 1)
      end
    end
    before, previous = previous, row
  end
  return previous[#b]
end

---@param word string
---@return string
local function normalize(word)
  return (word:lower():gsub("[-_ ]", ""))
end

--- Lower is closer, and nil is no match. Any typo beats a fragment, such as "memory" of "max_memory_bytes".
---@param word string
---@param candidate string
---@return number?
local function remoteness(word, candidate)
  local allowed_edits = math.max(1, math.min(3, math.floor(#candidate / 3)))
  local length_gap = math.abs(#word - #candidate)
  local edits = length_gap <= allowed_edits and edit_distance(word, candidate) or math.huge
  if edits <= allowed_edits and edits < #candidate then
    return edits
  end
  local is_fragment = candidate:find(word, 1, true) or word:sub(1, #candidate) == candidate
  if is_fragment and math.min(#word, #candidate) >= SHORTEST_FRAGMENT then
    return LONGEST_WORD + length_gap
  end
end

--- Takes a list of names, or a table keyed by them.
---@param candidates string[]|table<string, any>
---@return string[]
local function as_list(candidates)
  if candidates[1] ~= nil then
    return candidates
  end
  local names = {}
  for name in pairs(candidates) do
    names[#names + 1] = tostring(name)
  end
  table.sort(names)
  return names
end

--- The candidate that `word` is probably a slip for.
---@param word any
---@param candidates string[]|table<string, any>
---@return string?
function M.closest(word, candidates)
  if type(word) ~= "string" or #word > LONGEST_WORD then
    return nil
  end
  local normalized, best, best_score = normalize(word), nil, math.huge
  for _, candidate in ipairs(as_list(candidates)) do
    local score = remoteness(normalized, normalize(candidate))
    if score and score < best_score then
      best, best_score = candidate, score
    end
  end
  return best
end

--- Like `closest`, for where a wrong guess refuses a request. The word must be misspelt or cut short.
---@param word string
---@param candidates string[]|table<string, any>
---@return string?
function M.misspelt(word, candidates)
  local closest = #word >= SHORTEST_FRAGMENT and M.closest(word, candidates)
  if not closest then
    return nil
  end
  local given, meant = normalize(word), normalize(closest)
  local is_cut_short = #given >= 2 * SHORTEST_FRAGMENT and meant:sub(1, #given) == given
  return (is_cut_short or remoteness(given, meant) < LONGEST_WORD) and closest or nil
end

--- "did you mean 'x'?", or else a short list of what is valid.
---@param word any
---@param candidates string[]|table<string, any>
---@return string
function M.hint(word, candidates)
  local names = as_list(candidates)
  local closest = M.closest(word, names)
  if closest then
    return "did you mean '" .. closest .. "'?"
  elseif #names == 0 then
    return "there are none to choose from"
  end
  local rest = #names > MAX_LISTED and " and " .. #names - MAX_LISTED .. " more" or ""
  return "expected one of: " .. table.concat(names, ", ", 1, math.min(#names, MAX_LISTED)) .. rest
end

return M
