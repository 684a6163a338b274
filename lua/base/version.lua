--- The release. The package and the man page take theirs from `airlock --version`.
return "0.2.0"
