# The agents that the command carries, and their loaders. Included by the Makefile.
#
# Each agent is the command itself, stripped, and linked in one of three ways:
#   native    like the command, so that hosts like this one use their own libcrypto
#   portable  for glibc 2.17 or later, with libcrypto inside
#   static    for any Linux; it can load no library, so it has no RDMA
# AGENTS lists those to carry, in order of preference. With none, the command is its own agent.

.PHONY: agents static

CAN_LINK_OLD := $(and $(filter x86_64-% aarch64-%,$(TARGET)),$(call library_file,libc.so.6))
LACKS_portable := $(if $(filter static,$(LINKAGE)),$(call missing_files,libcrypto.a),$(or $(MISSING_ARCHIVES),LINKAGE=static))
LACKS_static := $(strip $(LACKS_portable) $(call missing_files,libc.a))
LACKS_portable := $(strip $(LACKS_portable) $(if $(CAN_LINK_OLD),,glibc on x86-64 or arm64))
SANITIZED := $(filter -fsanitize%,$(CFLAGS))
AGENTS := $(if $(SANITIZED),,native $(foreach agent,portable static,$(if $(LACKS_$(agent)),,$(agent))))
ifneq ($(filter-out native portable static,$(AGENTS)),)
$(error AGENTS may hold native, portable and static)
endif

WITHOUT_portable := $(if $(filter static,$(AGENTS)),Hosts with an older glibc or another libcrypto get no RDMA.,It \
	does not cover hosts with an older glibc or without its shared libraries.)
WITHOUT_static := It does not cover hosts without glibc.
SAY_WHICH_HOSTS = $(foreach agent,$(if $(AGENTS),$(filter-out $(AGENTS),portable static)),echo \
	"Built without the $(agent) agent$(if $(LACKS_$(agent)), (it needs $(LACKS_$(agent)))). $(WITHOUT_$(agent))";)

# Returns each agent's program and loader in the build folder $1.
carried_files = $(foreach agent,$(AGENTS),$1/agents/$(agent) $1/$(if $(filter static,$(agent)),static-)loader)
agents: $(call carried_files,$(BUILD))

# carried/NAME.o is a table of lib/launch/carried.h. Its prerequisites are the programs and loaders.
TABLES := $(patsubst %,$(BUILD)/carried/%.o,relaycp itself static launcher)
$(BUILD)/carried/relaycp.o: $(or $(strip $(call carried_files,$(BUILD))),$(BUILD)/loader)
$(BUILD)/carried/itself.o: $(BUILD)/loader
$(BUILD)/carried/static.o: $(BUILD)/static-loader
$(TABLES): lib/launch/carried.h cmd/package/carry $(BUILD)/transport/builtin.o
	@mkdir -p $(@D)
	cmd/package/carry $(if $(filter $(BUILD)/agents/%,$^),,itself) $(filter-out %.h %.o cmd/package/carry,$+) | \
		$(CC) $(OWN_CPPFLAGS) $(CPPFLAGS) $(OWN_CFLAGS) $(CFLAGS) -fno-lto -c -o $@ -x c -

$(BUILD)/agents/native: $(CMD_OBJECTS) $(LIB_OBJECTS) $(BUILD)/carried/itself.o
	@mkdir -p $(@D)
	$(LINK) -s -o $@ $^ $(LIBS)

# Nothing calls these files' functions before the final link, so LTO would drop them.
PORTABLE := $(BUILD)/lib/launch/portable
$(PORTABLE)/%.o: COMPILE += -fno-lto
WITH_LIBCRYPTO := -lcrypto $(STATIC_LIBS)

OLD_GLIBC = READELF='$(READELF)' cmd/package/old-glibc
STUBS := $(BUILD)/old-glibc/arguments
$(STUBS): cmd/package/old-glibc | $(BUILD)/requirements-met
	$(OLD_GLIBC) stubs $(@D) $(CC)

PORTABLE_OBJECTS := $(CMD_OBJECTS) $(LIB_OBJECTS) $(PORTABLE)/old_glibc.o $(PORTABLE)/own_libcrypto.o
define LINK_PORTABLE
@mkdir -p $(@D)
$(LINK) -s -o $@ $(filter %.o,$^) -Wl,-Bstatic $(WITH_LIBCRYPTO) -Wl,-Bdynamic @$(STUBS) || ! echo \
	"If glibc 2.17 lacks a function, add it to lib/launch/portable/old_glibc.c, or run: make AGENTS='native static'"
$(OLD_GLIBC) check $@
endef
$(BUILD)/agents/portable: $(PORTABLE_OBJECTS) $(BUILD)/carried/itself.o $(STUBS)
	$(LINK_PORTABLE)

NO_LIBRARIES := -static $(foreach name,dlopen gethostbyname getaddrinfo freeaddrinfo,-Wl,--wrap=$(name))
static: $(BUILD)/relaycp-static
$(BUILD)/relaycp-static: $(CMD_OBJECTS) $(filter-out %/builtin.o %/dynamic.o $(BUILD)/transport/verbs% \
		$(BUILD)/transport/fabric%,$(LIB_OBJECTS)) $(BUILD)/transport/builtin_static.o \
		$(PORTABLE)/no_libraries.o $(PORTABLE)/own_libcrypto.o $(BUILD)/carried/static.o
	$(LINK) $(NO_LIBRARIES) -o $@ $^ $(WITH_LIBCRYPTO) -ldl

$(BUILD)/agents/static: $(BUILD)/relaycp-static
	@mkdir -p $(@D)
	$(OBJCOPY) --strip-all $< $@

$(BUILD)/transport/builtin_static.o: transport/builtin.c | $(BUILD)/requirements-met
	@mkdir -p $(@D)
	$(COMPILE) -c -o $@ $<

# A loader is sent to every host, so it is small, and never carries a sanitizer's runtime.
LOADER_SOURCES := lib/launch/loader/loader.c $(addprefix lib/base/,error.c io.c kernel.c memory.c parse.c format.c text.c wire.c) \
	transport/devices.c transport/interfaces.c
LOADER_HEADERS := $(wildcard lib/base/*.h lib/launch/*.h transport/*.h)
BUILD_LOADER = $(CC) $(OWN_CPPFLAGS) $(CPPFLAGS) $(OWN_CFLAGS) $(filter-out -fsanitize% -flto%,$(CFLAGS)) -Os -s \
	-fno-asynchronous-unwind-tables $(LDFLAGS) -Wl,--gc-sections,-z,noseparate-code,-z,now -o $@ $(filter %.c,$^)

$(BUILD)/loader: $(LOADER_SOURCES) $(LOADER_HEADERS) $(if $(CAN_LINK_OLD),lib/launch/portable/old_glibc.c $(STUBS)) \
		| $(BUILD)/requirements-met
	$(BUILD_LOADER) $(if $(CAN_LINK_OLD),@$(STUBS) && $(OLD_GLIBC) check $@)

# With musl it is a tenth of the size that it is with glibc. The headers that musl lacks, such as the
# kernel's, still come from the system.
MUSL_NAME := $(firstword $(subst -, ,$(TARGET)))-linux-musl
MUSL := $(dir $(wildcard $(SYSROOT)/usr/lib/$(MUSL_NAME)/libc.a))
WITH_MUSL := -isystem $(SYSROOT)/usr/include/$(MUSL_NAME) -include lib/launch/portable/musl.h \
	-Werror=implicit-function-declaration -Werror=int-conversion -nostdlib $(addprefix $(MUSL),crt1.o crti.o libc.a) -lgcc $(MUSL)crtn.o
$(BUILD)/static-loader: $(LOADER_SOURCES) $(LOADER_HEADERS) $(addprefix lib/launch/portable/,no_libraries.c musl.h)
	$(BUILD_LOADER) $(NO_LIBRARIES) $(if $(MUSL),$(WITH_MUSL))
