# PID 1 of a session. Static, because a session's root need not hold our libraries.
programs: build/airlock-shell

build/airlock-shell: build/objects/shell/main.o build/objects/json/utf8.o build/objects/init/unlinked.o build/objects/init/network.o \
		$(call objects,base shell)
	@echo "link $@"
	@$(CC) -static-pie $(LINK_HARDENING) $(LDFLAGS) -o $@ $^
	@chmod 755 $@ # it runs as a sandbox's uid, whatever the builder's umask

build/unit/lines_test: build/sanitized/shell/lines.o
