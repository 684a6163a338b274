# An undo tells by zlib's checksum whether a file has changed.
build/airlock-commit: $(shell $(CC) -print-file-name=libz.a)
