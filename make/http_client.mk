programs: build/native/http_client.so
build/native/http_client.so: build/objects/script/modules/client.o build/objects/net/client.o
build/native/http_client.so: MODULE_LIBRARIES = -lcurl
