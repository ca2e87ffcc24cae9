# make          build build/relaycp and librelaycp; installs nothing
# make static   build build/relaycp-static, which needs no library, for --agent
# make install  under DESTDIR and PREFIX; see also uninstall, dist and deb
# make demo     install missing build packages, build, and push a file to 8 local hosts
# make test     the same for the tests; as root they include the lab
# make test-all those, and the slow ones, a real NFS, and more random trees
# make bench    measure in the lab (root)
# make lint     clang-format, clang-tidy, shellcheck, ruff, mypy, mandoc, and a build with -Werror
# make fuzz     run every fuzzer for FUZZ_SECONDS

BUILD ?= build
CFLAGS ?= -O2
PREFIX ?= /usr/local
LIBDIR ?= $(PREFIX)/lib
OBJCOPY ?= $(shell $(CC) -print-prog-name=objcopy)
FUZZ_SECONDS ?= 60

WARNINGS := -Wall -Wextra -Wconversion -Wshadow -Wformat=2 -Wstrict-prototypes \
	-Wmissing-prototypes -Wno-unused-parameter -Wno-format-nonliteral
# snprintf is used to cut text short, which only gcc warns of.
WARNINGS += $(if $(findstring clang,$(shell $(CC) --version 2>/dev/null)),,-Wno-format-truncation)
OWN_CPPFLAGS := -D_GNU_SOURCE -D_FILE_OFFSET_BITS=64 -I. -Ilib
TARGET := $(shell $(CC) -dumpmachine 2>/dev/null)
HARDENING := -fstack-protector-strong -fstack-clash-protection $(if $(findstring x86_64,$(TARGET)),-fcf-protection)
# It needs optimisation, and hides calls from the sanitizers.
HARDENING += $(if $(filter -O0 -fsanitize% -D_FORTIFY%,$(CFLAGS) $(CPPFLAGS)),,$(if $(filter -O%,$(CFLAGS)),-U_FORTIFY_SOURCE -D_FORTIFY_SOURCE=2))
OWN_CFLAGS := -std=c11 -pthread -fPIC -fno-semantic-interposition -ffunction-sections -fdata-sections \
	$(HARDENING) $(WARNINGS)
COMPILE = $(CC) $(OWN_CPPFLAGS) $(CPPFLAGS) $(OWN_CFLAGS) $(CFLAGS) -MMD -MP
LINK = $(CC) -pthread $(CFLAGS) -Wl,--gc-sections -Wl,-z,relro,-z,now $(LDFLAGS)

# The binary is its own agent, so it may need only what sshd needs: glibc and libcrypto.
STATIC_LIBS := -larchive -lnettle -lacl -lzstd -llzma -lbz2 -lz -llz4 -lxxhash -ljansson
LIBS := -Wl,-Bstatic $(STATIC_LIBS) -Wl,-Bdynamic -lcrypto

KERNELS := $(if $(findstring x86_64,$(TARGET)),avx2 avx512f)

# The RDMA libraries are loaded at run time, so building needs only their headers.
declares = $(shell $(CC) $(CPPFLAGS) -E -include $1 -x c /dev/null 2>/dev/null | grep -qw $2 && echo yes)
WITH_VERBS := $(call declares,infiniband/verbs.h,ibv_query_gid_ex)
WITH_FABRIC := $(call declares,rdma/fabric.h,fi_context2)
LEFT_OUT := $(if $(WITH_VERBS),,verbs) $(if $(WITH_FABRIC),,fabric)
RDMA_FLAGS := $(if $(WITH_VERBS),-DWITH_VERBS) $(if $(WITH_FABRIC),-DWITH_FABRIC)

LIB_SOURCES := $(filter-out $(LEFT_OUT:%=transport/%%),$(wildcard lib/*/*.c lib/files/*/*.c lib/api/*/*.c lib/relay/*/*.c transport/*.c schedules/*.c))
LIB_OBJECTS := $(LIB_SOURCES:%.c=$(BUILD)/%.o) $(KERNELS:%=$(BUILD)/lib/base/checksum_%.o)
EMBEDDED_OBJECTS := $(patsubst %,$(BUILD)/lib/%.o,base/guard_script launch/bootstrap_command launch/loader_image)
LIB_OBJECTS += $(EMBEDDED_OBJECTS) $(BUILD)/carried.o
CMD_OBJECTS := $(patsubst %.c,$(BUILD)/%.o,$(wildcard cmd/*.c cmd/*/*.c))

.PHONY: all clean deb demo dist install static uninstall
.DELETE_ON_ERROR:
.SECONDARY:

all: $(BUILD)/relaycp $(BUILD)/librelaycp.a $(BUILD)/librelaycp.so

$(BUILD)/relaycp: $(CMD_OBJECTS) $(LIB_OBJECTS)
	$(LINK) -o $@ $^ $(LIBS)
	@$(foreach name,$(LEFT_OUT),echo "Built without --transport $(name): its headers are missing.";)

# Like the command, the libraries need only glibc and libcrypto. All else in them is hidden.
API_FOLDERS := lib/api lib/base lib/broadcast lib/links lib/relay schedules transport
API_OBJECTS := $(filter $(API_FOLDERS:%=$(BUILD)/%/%),$(LIB_OBJECTS))
BUNDLED := -Wl,-Bstatic -lzstd -lxxhash
SONAME := librelaycp.so.0

$(BUILD)/librelaycp.a: $(API_OBJECTS)
	$(CC) $(LDFLAGS) -r -nostdlib -o $(BUILD)/relaycp.o $^ $(BUNDLED)
	$(OBJCOPY) --wildcard --keep-global-symbol='relaycp_*' $(BUILD)/relaycp.o
	$(AR) rcsD $@ $(BUILD)/relaycp.o

$(BUILD)/librelaycp.so: $(API_OBJECTS) lib/relaycp.map
	$(LINK) -shared -Wl,-soname,$(SONAME),--version-script=lib/relaycp.map -o $(BUILD)/$(SONAME) \
		$(API_OBJECTS) $(BUNDLED) -Wl,-Bdynamic -lcrypto
	ln -sf $(SONAME) $@

# The loader is sent to hosts, so it is small, and never carries a sanitizer's runtime.
LOADER_SOURCES := lib/launch/loader/loader.c $(addprefix lib/base/,error.c io.c kernel.c memory.c parse.c format.c text.c wire.c) \
	transport/devices.c transport/interfaces.c
$(BUILD)/loader: $(LOADER_SOURCES) $(wildcard lib/base/*.h lib/launch/*.h transport/*.h) | $(BUILD)/requirements-met
	$(CC) $(OWN_CPPFLAGS) $(CPPFLAGS) $(OWN_CFLAGS) $(filter-out -fsanitize% -flto%,$(CFLAGS)) -Os -s \
		-fno-asynchronous-unwind-tables $(LDFLAGS) -Wl,--gc-sections,-z,noseparate-code,-z,now \
		-o $@ $(LOADER_SOURCES)

$(BUILD)/carried.o: $(BUILD)/loader lib/launch/carried.h cmd/package/carry
	cmd/package/carry itself $< | $(CC) $(OWN_CPPFLAGS) $(CFLAGS) -fPIC -fno-lto -c -o $@ -x c -

# Joins a shell script into one line, without its comments. A line gets a semicolon unless it ends
# in a word that needs more to follow. The bootstrap is also quoted for the user's login shell.
LINE_FORMAT := %s
$(BUILD)/lib/launch/bootstrap.line: LINE_FORMAT := exec sh -c '%s'
$(BUILD)/%.line: %.sh | $(BUILD)/requirements-met
	@mkdir -p $(@D)
	printf "$(LINE_FORMAT)" "$$(sed -E -e 's/^ +//' -e '/^(#|$$)/d' \
		-e '/(^| )(\{|&&|\|\|?|then|else|do)$$/!s/$$/;/' $< | paste -sd ' ')" >$@

# NAME.o holds one file as the string `const char NAME[]`, and its length as `NAME_size`.
$(BUILD)/lib/base/guard_script.o: $(BUILD)/lib/base/guard.line
$(BUILD)/lib/launch/bootstrap_command.o: $(BUILD)/lib/launch/bootstrap.line
$(BUILD)/lib/launch/loader_image.o: $(BUILD)/loader
$(EMBEDDED_OBJECTS):
	@mkdir -p $(@D)
	od -An -v -tx1 $^ | sed -e 's/ /\\x/g' -e 's/.*/"&"/' -e '1i const char NAME[] =' \
		-e '$$a ; const size_t SIZE = sizeof NAME - 1;' | $(CC) $(CFLAGS) -fPIC -include stddef.h \
		-DNAME=$(basename $(@F)) -DSIZE=$(basename $(@F))_size -c -o $@ -x c -

# It cannot load libraries, so it has no RDMA. The linker warns of name lookups and dlopen in
# libcrypto, which relaycp never reaches.
static: $(BUILD)/relaycp-static
$(BUILD)/relaycp-static: $(CMD_OBJECTS) $(filter-out %/builtin.o %/dynamic.o $(BUILD)/transport/verbs% \
		$(BUILD)/transport/fabric%,$(LIB_OBJECTS)) $(BUILD)/transport/builtin_static.o
	$(LINK) -static -o $@ $^ $(STATIC_LIBS) -lcrypto

$(BUILD)/transport/builtin_static.o: transport/builtin.c | $(BUILD)/requirements-met
	@mkdir -p $(@D)
	$(COMPILE) -c -o $@ $<

# The stamp's name changes when headers come or go.
RDMA_STAMP := $(BUILD)/rdma-$(WITH_VERBS)-$(WITH_FABRIC)
$(BUILD)/transport/builtin.o: OWN_CPPFLAGS += $(RDMA_FLAGS)
$(BUILD)/transport/builtin.o: $(RDMA_STAMP)
$(RDMA_STAMP): | $(BUILD)/requirements-met
	@rm -f $(BUILD)/rdma-* && touch $@

$(BUILD)/%.o: %.c | $(BUILD)/requirements-met
	@mkdir -p $(@D)
	$(COMPILE) -c -o $@ $<

$(KERNELS:%=$(BUILD)/lib/base/checksum_%.o): $(BUILD)/lib/base/checksum_%.o: lib/base/checksum_kernel.c | $(BUILD)/requirements-met
	@mkdir -p $(@D)
	$(COMPILE) -m$* -DKERNEL=checksum_$* -c -o $@ $<

$(BUILD)/requirements-met:
	@CC='$(CC)' CPPFLAGS='$(CPPFLAGS)' LDFLAGS='$(LDFLAGS)' tests/tools/packages check
	@mkdir -p $(@D) && touch $@

VERSION := $(shell sed -n 's/.*RELAYCP_VERSION "\(.*\)"/\1/p' lib/relaycp.h)
SHARE = $(DESTDIR)$(PREFIX)/share
LIB = $(DESTDIR)$(LIBDIR)
NOTICES := $(wildcard $(patsubst %,/usr/share/doc/%-dev/copyright,libarchive nettle libacl1 libzstd \
	liblzma libbz2 zlib1g liblz4 libxxhash libjansson))
# Runs $1 for each name that a page documents, with its file in $$page and its path in $$path.
for_each_manual = for page in man/*; do for name in $$(awk '$$1 == ".Nm" && NF > 1 { print $$2 }' $$page); do \
	path="$(SHARE)/man/man$${page\#\#*.}/$$name.$${page\#\#*.}"; $1 || exit; done; done

install: all
	install -D $(BUILD)/relaycp "$(DESTDIR)$(PREFIX)/bin/relaycp"
	install -Dm644 lib/relaycp.h "$(DESTDIR)$(PREFIX)/include/relaycp.h"
	install -Dm644 -t "$(LIB)" $(BUILD)/librelaycp.a $(BUILD)/$(SONAME)
	ln -sf $(SONAME) "$(LIB)/librelaycp.so"
	printf '%s\n' 'Name: relaycp' 'Description: Broadcasts and messages between ranks' 'Version: $(VERSION)' \
		'Cflags: -I"$(PREFIX)/include"' 'Libs: -L"$(LIBDIR)" -lrelaycp' 'Libs.private: -lcrypto -pthread' | \
		install -Dm644 /dev/stdin "$(LIB)/pkgconfig/relaycp.pc"
	@$(call for_each_manual,install -Dm644 $$page "$$path")
	install -Dm644 completions/relaycp.bash "$(SHARE)/bash-completion/completions/relaycp"
	install -Dm644 -t "$(SHARE)/zsh/site-functions" completions/_relaycp
	install -Dm644 -t "$(SHARE)/fish/vendor_completions.d" completions/relaycp.fish
	install -Dm644 -t "$(SHARE)/doc/relaycp" docs/LICENSE $(wildcard docs/*.md docs/*.svg)
	install -Dm644 -t "$(SHARE)/doc/relaycp/examples" $(wildcard docs/examples/*.*)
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
		"Depends: $${depends#*=}" 'Recommends: openssh-client' 'Suggests: libibverbs1, libfabric1' \
		'Description: put the same files on many hosts in the time of one copy' >root/DEBIAN/control
	dpkg-deb --root-owner-group --build $(DEB)/root $(BUILD)

demo:
	@tests/tools/packages install build
	@$(SUBMAKE) all
	@tests/tools/demo $(BUILD)/relaycp

clean:
	rm -rf $(BUILD)

include tests/tests.mk
-include $(shell find $(BUILD) -type f -name '*.d' 2>/dev/null)
