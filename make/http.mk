programs: build/native/http.so build/native/stderr.so

build/native/http.so: MODULE_LIBRARIES = -lmicrohttpd
build/native/http.so: $(patsubst src/%.c,build/objects/%.o,$(wildcard src/net/server/*.c src/script/modules/http*.c))

build/native/stderr.so: build/objects/script/modules/stderr.o
