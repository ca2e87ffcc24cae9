# Installation, packages and releases. Included by the Makefile.

.PHONY: install uninstall dist deb rpm wheel wheel-parts release

VERSION := $(shell sed -n 's/.*RELAYCP_VERSION "\(.*\)"/\1/p' lib/relaycp.h)
SHARE = $(DESTDIR)$(PREFIX)/share
LIB = $(DESTDIR)$(LIBDIR)
# The notices of the libraries that are inside, where the system keeps them as Debian does.
INSIDE := $(if $(filter static,$(LINKAGE)),libarchive nettle libacl1 libzstd liblzma libbz2 zlib1g liblz4 \
	libxxhash libjansson) $(if $(filter portable static,$(AGENTS)),libssl) $(if $(filter static,$(AGENTS)),libc6 musl)
NOTICES = $(wildcard $(INSIDE:%=$(SYSROOT)/usr/share/doc/%-dev/copyright))
# Debian's notices refer to the full texts, which it keeps in one folder.
COMMON_LICENCES = $(addprefix /usr/share/common-licenses/,Apache-2.0 GPL-2 GPL-3 LGPL-2.1 LGPL-3)
# Runs $1 for each name that a page documents, with its file in $$page and its path in $$path.
for_each_manual = for page in man/*; do for name in $$(awk '$$1 == ".Nd" { exit } $$1 == ".Nm" { print $$2 }' $$page); do \
	path="$(SHARE)/man/man$${page\#\#*.}/$$name.$${page\#\#*.}"; $1 || exit; done; done

install: all
	install -D $(BUILD)/relaycp "$(DESTDIR)$(PREFIX)/bin/relaycp"
	install -Dm644 lib/relaycp.h "$(DESTDIR)$(PREFIX)/include/relaycp.h"
	install -Dm644 -t "$(LIB)" $(BUILD)/librelaycp.a $(BUILD)/$(SONAME)
	ln -sf $(SONAME) "$(LIB)/librelaycp.so"
	printf '%s\n' 'Name: relaycp' 'Description: Broadcasts and messages between ranks' 'Version: $(VERSION)' \
		'Cflags: -I"$(PREFIX)/include"' 'Libs: -L"$(LIBDIR)" -lrelaycp' 'Libs.private: $(API_LIBS) -pthread' | \
		install -Dm644 /dev/stdin "$(LIB)/pkgconfig/relaycp.pc"
	@$(call for_each_manual,install -Dm644 $$page "$$path")
	install -Dm644 completions/relaycp.bash "$(SHARE)/bash-completion/completions/relaycp"
	install -Dm644 -t "$(SHARE)/zsh/site-functions" completions/_relaycp
	install -Dm644 -t "$(SHARE)/fish/vendor_completions.d" completions/relaycp.fish
	install -Dm644 -t "$(SHARE)/doc/relaycp" docs/LICENSE $(wildcard docs/*.md docs/*.svg)
	install -Dm644 -t "$(SHARE)/doc/relaycp/examples" $(wildcard docs/examples/*.c)
	install -t "$(SHARE)/doc/relaycp/examples" $(wildcard docs/examples/*.py)
	$(if $(NOTICES),tail -n +1 $(NOTICES) | install -m644 /dev/stdin "$(SHARE)/doc/relaycp/NOTICES")

uninstall:
	rm -f "$(DESTDIR)$(PREFIX)/bin/relaycp" "$(DESTDIR)$(PREFIX)/include/relaycp.h" \
		$(patsubst %,"$(LIB)/%",librelaycp.a librelaycp.so $(SONAME) pkgconfig/relaycp.pc) \
		$(patsubst %,"$(SHARE)/%",bash-completion/completions/relaycp zsh/site-functions/_relaycp \
		fish/vendor_completions.d/relaycp.fish)
	@$(call for_each_manual,rm -f "$$path")
	rm -rf "$(SHARE)/doc/relaycp"

dist:
	@mkdir -p $(BUILD)
	tar -czf $(BUILD)/relaycp-$(VERSION).tar.gz --sort=name --owner=0 --group=0 --numeric-owner \
		--transform 's|^|relaycp-$(VERSION)/|S' Makefile README.md .ci .clang-format .clang-tidy \
		cmd completions docs lib man schedules tests transport

# dpkg-shlibdeps wants a debian/control, which may be empty.
DEB = $(abspath $(BUILD))/deb
deb: all
	rm -rf $(DEB) && mkdir -p $(DEB)/debian && touch $(DEB)/debian/control
	$(MAKE) --no-print-directory -s install DESTDIR=$(DEB)/root PREFIX=/usr LIBDIR=/usr/lib/$$($(CC) -print-multiarch)
	cd $(DEB)/root/usr/share && gzip -9n man/*/* && mv zsh/site-functions zsh/vendor-completions && \
		mv doc/relaycp/LICENSE doc/relaycp/copyright
	install -d $(DEB)/root/DEBIAN && echo 'activate-noawait ldconfig' >$(DEB)/root/DEBIAN/triggers
	cd $(DEB) && depends=$$(dpkg-shlibdeps -O root/usr/bin/relaycp) && printf '%s\n' 'Package: relaycp' \
		'Version: $(VERSION)' "Architecture: $$(dpkg --print-architecture)" 'Section: net' 'Priority: optional' \
		"Maintainer: $${DEBFULLNAME:-The relaycp authors} <$${DEBEMAIL:-root@localhost}>" \
		"Depends: $${depends#*=}" 'Recommends: openssh-client, libcurl4, libexpat1, ca-certificates' \
		'Suggests: libibverbs1, libfabric1' \
		'Description: put the same files on many hosts in the time of one copy' >root/DEBIAN/control
	dpkg-deb --root-owner-group --build $(DEB)/root $(BUILD)

# RPM_OPTIONS=--nodeps builds on a system whose own packages are not RPM's.
rpm: dist
	env -u MAKEFLAGS -u MAKELEVEL rpmbuild --define '_topdir $(abspath $(BUILD))/rpm' $(RPM_OPTIONS) \
		-tb $(BUILD)/relaycp-$(VERSION).tar.gz

# Where a portable agent can be built, the wheel's command and library are linked like it, and so run
# on any host with glibc 2.17. Otherwise the wheel suits only systems like this one.
IS_PORTABLE := $(filter portable,$(AGENTS))
WHEEL_COMMAND := $(BUILD)/$(if $(IS_PORTABLE),launcher,relaycp)
WHEEL_LIBRARY := $(BUILD)/$(if $(IS_PORTABLE),portable/)$(SONAME)
wheel-parts: $(WHEEL_COMMAND) $(if $(IS_PORTABLE),$(WHEEL_LIBRARY),$(BUILD)/librelaycp.so)
	install -D $(WHEEL_COMMAND) $(BUILD)/$@/relaycp
	install $(WHEEL_LIBRARY) $(BUILD)/$@/
	tail -n +1 docs/LICENSE $(NOTICES) $(if $(NOTICES),$(COMMON_LICENCES)) | sed 's|^==> $(SYSROOT)/|==> /|' >$(BUILD)/$@/NOTICES
	echo $(VERSION) $(if $(IS_PORTABLE),manylinux2014,linux)_$(firstword $(subst -, ,$(TARGET))) >$(BUILD)/$@/version-and-platform

WHEEL_FOLDER ?= $(BUILD)
wheel: wheel-parts
	python3 -B lib/python/build_backend.py $(BUILD)/wheel-parts $(WHEEL_FOLDER)

$(BUILD)/portable/$(SONAME): $(API_OBJECTS) $(PORTABLE)/old_glibc.o $(PORTABLE)/own_libcrypto.o lib/relaycp.map $(STUBS)
	@mkdir -p $(@D)
	$(LINK) $(AS_LIBRARY) -s -Wl,-z,defs,-z,nodelete -o $@ $(filter %.o,$^) \
		-Wl,-Bstatic $(WITH_LIBCRYPTO) -Wl,-Bdynamic @$(STUBS)
	$(OLD_GLIBC) check $@

# A release is built for each architecture by another make, against Debian 13's packages alone.
RELEASE := $(BUILD)/release
ARCHITECTURES := x86_64 aarch64
DEBIAN_NAME_x86_64 := amd64
DEBIAN_NAME_aarch64 := arm64
sysroot_of = $(abspath $(RELEASE)/$1/sysroot)
# Debian's cross compilers would look in their own glibc before the sysroot.
compiler_of = $1-linux-gnu-gcc --sysroot=$(call sysroot_of,$1) -B$(call sysroot_of,$1)/usr/lib/$1-linux-gnu
headers_of = -nostdinc -iwithprefix include $(addprefix -idirafter $(call sysroot_of,$1)/usr/include,/$1-linux-gnu /)
make_for = $(SUBMAKE) BUILD=$(RELEASE)/$1 SYSROOT=$(call sysroot_of,$1) CC='$(call compiler_of,$1)' \
	OBJCOPY=$1-linux-gnu-objcopy CPPFLAGS='$(call headers_of,$1)' CFLAGS=-O2 LDFLAGS= LINKAGE=static \
	AGENTS='portable static' OTHER_BUILDS='$(addprefix $(RELEASE)/,$(filter-out $1,$(ARCHITECTURES)))'

release:
	@tests/tools/packages install release
	@rm -f $(RELEASE)/relaycp-*.whl
	$(foreach each,$(ARCHITECTURES),cmd/package/sysroot $(DEBIAN_NAME_$(each)) $(RELEASE)/$(each) &&) true
	@$(foreach each,$(ARCHITECTURES),$(call make_for,$(each)) agents &&) true
	@$(foreach each,$(ARCHITECTURES),$(call make_for,$(each)) $(addprefix $(RELEASE)/$(each)/,launcher NOTICES) \
		wheel WHEEL_FOLDER=$(RELEASE) && \
		install $(RELEASE)/$(each)/launcher $(RELEASE)/relaycp-$(each) &&) true
	@cp $(RELEASE)/$(firstword $(ARCHITECTURES))/NOTICES $(RELEASE)
	@cd $(RELEASE) && sha256sum $(ARCHITECTURES:%=relaycp-%) relaycp-$(VERSION)-*.whl NOTICES >SHA256SUMS
	@echo "The release is $(ARCHITECTURES:%=$(RELEASE)/relaycp-%), with a wheel for each, NOTICES and SHA256SUMS."

$(BUILD)/carried/launcher.o: $(foreach build,$(BUILD) $(OTHER_BUILDS),$(call carried_files,$(build)))
$(BUILD)/launcher: $(PORTABLE_OBJECTS) $(BUILD)/carried/launcher.o $(STUBS)
	$(LINK_PORTABLE)

$(BUILD)/NOTICES: docs/LICENSE $(BUILD)/packages $(NOTICES)
	tail -n +1 $^ $(COMMON_LICENCES) | \
		sed -e 's|^==> $(SYSROOT)/|==> /|' -e 's|^==> $(BUILD)/|==> |' >$@
