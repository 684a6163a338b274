# The REPL's line editor, and its handling of Ctrl-C.
programs: build/native/editor.so build/native/terminal.so

build/native/editor.so: MODULE_LIBRARIES = -ledit
build/native/editor.so: build/objects/script/modules/editor.o

build/native/terminal.so: build/objects/script/modules/terminal.o
