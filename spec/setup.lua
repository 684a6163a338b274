-- Airlock runs all its Lua in the interpreter; see src/script/binding.c.
jit.off()
