std = "luajit"
max_line_length = 110
exclude_files = { "build", ".tools" }

files["spec"] = { std = "+busted" }
files["template/spec"] = { std = "+busted" }
files["template/.airlock"] = { ignore = { "1", "2" } }
files["examples"] = { read_globals = { "json" } }

-- Definitions for the language server: signatures without bodies.
files["lua/types"] = { unused = false, allow_defined_top = true, max_line_length = 110 }
