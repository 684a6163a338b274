# Named services: Redis's protocol, mail, and the worker's watchdog.
programs: build/native/redis.so build/native/smtp.so build/native/watchdog.so

build/native/redis.so: MODULE_LIBRARIES = -lhiredis
build/native/redis.so: build/objects/script/modules/redis.o

build/native/smtp.so: MODULE_LIBRARIES = -lcurl
build/native/smtp.so: build/objects/script/modules/smtp.o build/objects/net/smtp.o

build/native/watchdog.so: build/objects/script/modules/watchdog.o
