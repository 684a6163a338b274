--- Compiles files of seccomp/ to the C definition of a `builtin_filter` (src/base/builtin_filter.h).
--- Usage: luajit compile-filter.lua COMPILER.so OUTPUT SYMBOL FILE...
--- The rules of all the files are joined. If any has `allow`, the result is an allow list.
package.path = "lua/?.lua;" .. package.path
local seccomp = require("policy.seccomp")

local compiler_path, output_path, symbol = arg[1], arg[2], arg[3]
local compiler = assert(package.loadlib(compiler_path, "luaopen_native_filter"))()

local rules, newest_call, is_allow_list = {}, nil, false
for index = 4, #arg do
  local file = dofile(arg[index])
  newest_call, is_allow_list = file.newest_call or newest_call, is_allow_list or file.allow ~= nil
  for _, rule in ipairs(seccomp.expand(file.allow or {})) do
    rule.error = nil
    table.insert(rules, rule)
  end
  for _, rule in ipairs(seccomp.expand(file.refuse or {})) do
    table.insert(rules, rule)
  end
end

local program, problem = compiler.compile(rules, newest_call, is_allow_list)
if not program then
  io.stderr:write(arg[#arg], ": ", problem, "\n")
  os.exit(1)
end

local names = {}
for number = 0, is_allow_list and newest_call or -1 do
  names[number + 1] = compiler.name_of(number) or tostring(number)
end

local TEMPLATE = [[
#include "base/builtin_filter.h"
static _Alignas(8) const unsigned char program[] = {%s};
const struct builtin_filter %s = {program, sizeof program, "%s", "%s"};
]]
local bytes = program:gsub(".", function(character)
  return character:byte() .. ","
end)
local output = assert(io.open(output_path, "w"))
assert(output:write(TEMPLATE:format(bytes, symbol, arg[#arg], table.concat(names, " "))))
assert(output:close())
