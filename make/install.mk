.PHONY: install uninstall deb

PREFIX ?= /usr/local

install: all
	@packaging/install "$(DESTDIR)" "$(PREFIX)"

uninstall:
	@packaging/install --remove "$(DESTDIR)" "$(PREFIX)"

deb:
	@scripts/install-packages build deb
	@$(MAKE) $(JOBS) programs
	@packaging/build-deb
