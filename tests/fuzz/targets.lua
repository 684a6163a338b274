--- Loaded by lua_fuzz.c. Each file in lua/ returns targets by name: `seeds`, and a `run` that raises an
--- error if a promise is broken. Refusing the input, with an error that has a code, breaks none.
local find_binding, add_seed = ...
table.insert(package.loaders, 2, find_binding)
local errors = require("base.errors")
local uv = require("luv")

local targets = {}
for name in uv.fs_scandir_next, assert(uv.fs_scandir("tests/fuzz/lua")) do
  for key, target in pairs(dofile("tests/fuzz/lua/" .. name)) do
    targets[key] = target
  end
end

local chosen = targets[os.getenv("FUZZ_TARGET")]
if not chosen then
  for name in pairs(targets) do
    print(name)
  end
  os.exit(0)
end
for _, seed in ipairs(chosen.seeds) do
  add_seed(seed)
end

local function unless_refusal(problem)
  if errors.is(problem) and problem.code ~= "runtime_error" then
    return nil
  end
  return debug.traceback(tostring(problem))
end

return function(input)
  local finished, fault = xpcall(chosen.run, unless_refusal, input)
  assert(finished or not fault, fault)
end
