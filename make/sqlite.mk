programs: build/native/sqlite.so
build/native/sqlite.so: build/objects/script/modules/sqlite.o build/objects/store/database.o
build/native/sqlite.so: MODULE_LIBRARIES = -lsqlite3
