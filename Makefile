# make          build build/relaycp and librelaycp; installs nothing
# make static   build build/relaycp-static, which needs no library and carries no other agent
# make install  under DESTDIR and PREFIX; see also uninstall, dist, deb and rpm
# make wheel    build the Python package, with the command and the library inside
# make release  build one file for x86-64 and one for arm64, which reach hosts of both
# make demo     install missing build packages, build, and push a file to 8 local hosts
# make test     the same for the tests; as root they include the lab
# make test-all those, and the slow ones, a real NFS, other systems, and more random trees
# make bench    measure in the lab (root); bench-host measures this machine, as any user
# make lint     clang-format, clang-tidy, shellcheck, ruff, mypy, mandoc, and a build with -Werror
# make fuzz     run every fuzzer for FUZZ_SECONDS

BUILD ?= build
# conda's compilers export BUILD as the name of the machine, such as x86_64-conda-linux-gnu.
ifeq ($(origin BUILD) $(findstring -conda,$(filter %-linux-gnu,$(BUILD))),environment -conda)
BUILD := build
endif
CFLAGS ?= -O2
PREFIX ?= /usr/local
# conda's pkg-config would look for its libraries there.
unexport PREFIX
LIBDIR ?= $(PREFIX)/lib
OBJCOPY ?= $(shell $(CC) -print-prog-name=objcopy)
READELF ?= $(shell $(CC) -print-prog-name=readelf)
PKG_CONFIG ?= pkg-config
FUZZ_SECONDS ?= 60

WARNINGS := -Werror=implicit-function-declaration \
	-Wall -Wextra -Wconversion -Wshadow -Wformat=2 -Wstrict-prototypes \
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
LINK_PARTLY = $(CC) $(LDFLAGS) -r -nostdlib -Wl,--no-gc-sections

# Returns yes if the header $1 declares $2, which must not be a macro.
declares = $(shell $(CC) $(CPPFLAGS) -E -include $1 -x c /dev/null 2>/dev/null | grep -qw $2 && echo yes)

# Returns the path of a library's file, or nothing.
LIBRARY_FOLDERS := $(patsubst -L%,%,$(filter -L%,$(LDFLAGS))) \
	$(subst :, ,$(shell LC_ALL=C $(CC) -print-search-dirs 2>/dev/null | sed -n 's/^libraries: =//p'))
library_file = $(firstword $(wildcard $(LIBRARY_FOLDERS:%=%/$1)))
missing_files = $(strip $(foreach name,$1,$(if $(call library_file,$(name)),,$(name))))

# An agent should need only what sshd needs, which is glibc and libcrypto. So the other libraries are
# linked in if the machine has static builds of them all. LINKAGE=shared uses the shared ones anyway.
STATIC_LIBS := -larchive -lnettle -lacl -lzstd -llzma -lbz2 -lz -llz4 -lxxhash -ljansson
MISSING_ARCHIVES := $(call missing_files,$(STATIC_LIBS:-l%=lib%.a))
LINKAGE := $(if $(MISSING_ARCHIVES),shared,static)
ifeq ($(LINKAGE),static)
BUNDLED := -Wl,-Bstatic -lzstd -lxxhash -Wl,-Bdynamic
API_LIBS := -lcrypto -ldl
LIBS := -Wl,-Bstatic $(STATIC_LIBS) -Wl,-Bdynamic $(API_LIBS)
else ifeq ($(LINKAGE),shared)
API_MODULES := libzstd libxxhash libcrypto
MODULES := libarchive liblzma zlib liblz4 jansson $(API_MODULES)
ask_pkg_config = $(shell $(PKG_CONFIG) $1 2>/dev/null)
MODULE_FLAGS := $(patsubst -I%,-isystem %,$(call ask_pkg_config,--cflags $(MODULES)))
OWN_CPPFLAGS += $(MODULE_FLAGS)
API_LIBS := $(call ask_pkg_config,--libs $(API_MODULES)) -ldl
MODULE_LIBS := $(call ask_pkg_config,--libs $(MODULES))
# In conda, GNU libiconv's header takes the place of glibc's.
LIBS := $(MODULE_LIBS) $(if $(call declares,iconv.h,libiconv_open),-liconv) -ldl
# If pkg-config has failed, the check runs again and says why, even after an earlier build.
.PHONY: $(if $(MODULE_LIBS),,$(BUILD)/requirements-met)
else
$(error LINKAGE is static or shared)
endif

KERNELS := $(if $(findstring x86_64,$(TARGET)),avx2 avx512f)

# The RDMA libraries are loaded at run time, so building needs only their headers.
WITH_VERBS := $(call declares,infiniband/verbs.h,IB_UVERBS_QPF_GRH_REQUIRED)
WITH_FABRIC := $(call declares,rdma/fabric.h,fi_context2)
LEFT_OUT := $(if $(WITH_VERBS),,verbs) $(if $(WITH_FABRIC),,fabric)
RDMA_FLAGS := $(if $(WITH_VERBS),-DWITH_VERBS) $(if $(WITH_FABRIC),-DWITH_FABRIC)

LIB_SOURCES := $(filter-out $(LEFT_OUT:%=transport/%%),$(wildcard lib/*/*.c lib/files/*/*.c lib/api/*/*.c lib/relay/*/*.c transport/*.c schedules/*.c))
LIB_OBJECTS := $(LIB_SOURCES:%.c=$(BUILD)/%.o) $(KERNELS:%=$(BUILD)/lib/base/checksum_%.o)
EMBEDDED_OBJECTS := $(patsubst %,$(BUILD)/lib/%.o,base/guard_script launch/bootstrap_command \
	launch/slurm_task_script launch/slurm_dial_script)
LIB_OBJECTS += $(EMBEDDED_OBJECTS)
CMD_OBJECTS := $(patsubst %.c,$(BUILD)/%.o,$(wildcard cmd/*.c cmd/*/*.c))

.PHONY: all clean demo
.DELETE_ON_ERROR:
.SECONDARY:

all: $(BUILD)/relaycp $(BUILD)/librelaycp.a $(BUILD)/librelaycp.so

include cmd/package/agents.mk

$(BUILD)/relaycp: $(CMD_OBJECTS) $(LIB_OBJECTS) $(BUILD)/carried/relaycp.o
	$(LINK) -o $@ $^ $(LIBS)
	@$(foreach name,$(LEFT_OUT),echo "Built without --transport $(name): its headers are missing.";)
	@$(SAY_WHICH_HOSTS)

# The libraries contain BUNDLED, and need API_LIBS. All in them but relaycp_* is hidden.
API_FOLDERS := lib/api lib/base lib/broadcast lib/links lib/relay schedules transport
API_OBJECTS := $(filter $(API_FOLDERS:%=$(BUILD)/%/%) $(BUILD)/lib/hosts/rack.o,$(LIB_OBJECTS))
SONAME := librelaycp.so.0
AS_LIBRARY := -shared -Wl,-soname,$(SONAME),--version-script=lib/relaycp.map

$(BUILD)/librelaycp.a: $(API_OBJECTS)
	$(LINK_PARTLY) -o $(BUILD)/relaycp.o $^ $(BUNDLED)
	$(OBJCOPY) --wildcard --keep-global-symbol='relaycp_*' $(BUILD)/relaycp.o
	$(AR) rcsD $@ $(BUILD)/relaycp.o

$(BUILD)/librelaycp.so: $(API_OBJECTS) lib/relaycp.map
	$(LINK) $(AS_LIBRARY) -o $(BUILD)/$(SONAME) $(API_OBJECTS) $(BUNDLED) $(API_LIBS)
	ln -sf $(SONAME) $@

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
$(BUILD)/lib/launch/slurm_task_script.o: $(BUILD)/lib/launch/slurm_task.line
$(BUILD)/lib/launch/slurm_dial_script.o: $(BUILD)/lib/launch/slurm_dial.line
$(EMBEDDED_OBJECTS):
	@mkdir -p $(@D)
	od -An -v -tx1 $^ | sed -e 's/ /\\x/g' -e 's/.*/"&"/' -e '1i const char NAME[] =' \
		-e '$$a ; const size_t SIZE = sizeof NAME - 1;' | $(CC) $(CFLAGS) -fPIC -include stddef.h \
		-DNAME=$(basename $(@F)) -DSIZE=$(basename $(@F))_size -c -o $@ -x c -

# The stamp is written again when headers or libraries come or go, and then all is linked anew.
FEATURES := $(strip $(LINKAGE) $(AGENTS) $(MUSL) $(RDMA_FLAGS))
STAMP := $(BUILD)/features
ifneq ($(shell cat $(STAMP) 2>/dev/null),$(FEATURES))
.PHONY: $(STAMP)
endif
$(BUILD)/transport/builtin.o: OWN_CPPFLAGS += $(RDMA_FLAGS)
$(BUILD)/transport/builtin.o $(BUILD)/static-loader: $(STAMP)
$(STAMP): | $(BUILD)/requirements-met
	@echo '$(FEATURES)' >$@

$(BUILD)/%.o: %.c | $(BUILD)/requirements-met
	@mkdir -p $(@D)
	$(COMPILE) -c -o $@ $<

$(KERNELS:%=$(BUILD)/lib/base/checksum_%.o): $(BUILD)/lib/base/checksum_%.o: lib/base/checksum_kernel.c | $(BUILD)/requirements-met
	@mkdir -p $(@D)
	$(COMPILE) -m$* -DKERNEL=checksum_$* -c -o $@ $<

$(BUILD)/requirements-met:
	@CC='$(CC)' CPPFLAGS='$(CPPFLAGS) $(MODULE_FLAGS)' PKG_CONFIG='$(PKG_CONFIG)' tests/tools/packages check $(MODULES)
	@mkdir -p $(@D) && touch $@

demo:
	@tests/tools/packages install build
	@$(SUBMAKE) all
	@tests/tools/demo $(BUILD)/relaycp

clean:
	rm -rf $(BUILD)

include cmd/package/package.mk
include tests/tests.mk
-include $(wildcard $(addprefix $(BUILD)/,$(patsubst %,%*.d,$(sort $(dir $(C_FILES))))))
