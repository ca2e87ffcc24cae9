# Tests, checks and benchmarks. Included by the Makefile.

UNITS := $(patsubst %.c,$(BUILD)/%,$(wildcard tests/unit/test_*.c))
FUZZERS := $(patsubst %.c,$(BUILD)/%,$(wildcard tests/fuzz/fuzz_*.c))
SIM_OBJECTS := $(patsubst %,$(BUILD)/tests/sim/%.o,simulator node scenario)
EXAMPLES := $(patsubst %.c,$(BUILD)/%,$(wildcard docs/examples/*.c))
TEST_PROGRAMS := $(BUILD)/relaycp $(UNITS) $(EXAMPLES) $(BUILD)/tests/simulate $(BUILD)/tests/scenarios \
	$(BUILD)/tests/faulty-relaycp $(BUILD)/tests/faulty-scenarios
LIB_AND_TABLE := $(LIB_OBJECTS) $(BUILD)/carried/itself.o
BENCH_PROGRAMS := $(patsubst %.c,$(BUILD)/%,$(wildcard tests/bench/programs/*.c))
MPI_FLAGS = $(patsubst -I%,-isystem %,$(shell mpicc --showme:compile))
C_FILES := $(shell find cmd docs lib transport schedules tests -name '*.[ch]')
PYTHON_FILES := tests/tools/random-tree tests/tools/perturb tests/tools/symbols \
	$(wildcard lib/python/*.py lib/python/*/*.py docs/examples/*.py tests/*/*.py tests/*/*/*.py)
SCRIPTS := .ci/run tests/run tests/bench/run tests/bench/rival tests/bench/host completions/relaycp.bash \
	$(addprefix cmd/package/,carry old-glibc sysroot) $(wildcard lib/*/*.sh tests/tools/* tests/*/*.ba* tests/*/*/*.ba*)
SUBMAKE = $(MAKE) --no-print-directory -s -j"$$(nproc)"
SANITIZE := -O1 -g -fno-omit-frame-pointer -fno-sanitize-recover=all

.PHONY: test test-all test-programs test-asan test-tsan fuzz fuzzers lint bench bench-host soak

# The linker's options for the functions that a rule's test objects wrap: see tests/faults/wrap.h.
WRAPS = $(shell sed -n 's/^WRAP.[^,]*, \([a-z_0-9]*\),.*/-Wl,--wrap=\1/p' \
	$(patsubst $(BUILD)/%.o,%.c,$(filter $(BUILD)/tests/%.o,$^)))

$(BUILD)/tests/unit/test_%: $(BUILD)/tests/unit/test_%.o $(BUILD)/tests/unit/support.o \
		$(SIM_OBJECTS) $(BUILD)/cmd/progress.o $(LIB_AND_TABLE)
	$(LINK) $(WRAPS) -o $@ $^ $(LIBS) -lcmocka

$(BUILD)/tests/simulate: $(BUILD)/tests/sim/main.o $(SIM_OBJECTS) $(LIB_AND_TABLE)
	$(LINK) -o $@ $^ $(LIBS)

# The command, with faults that the environment turns on. It is linked in two steps, so that the
# faults spare libarchive, which ends the process when some of its allocations fail.
$(BUILD)/tests/faulty-relaycp: $(patsubst %.c,$(BUILD)/%.o,$(wildcard tests/faults/*.c)) $(CMD_OBJECTS) $(LIB_AND_TABLE)
	$(LINK_PARTLY) $(WRAPS) -o $@.o $^ $(if $(filter static,$(LINKAGE)),-l:libjansson.a -l:libzstd.a)
	$(LINK) -o $@ $@.o $(LIBS)

# These know the library only as its users do.
SCENARIO_OBJECTS := $(patsubst %.c,$(BUILD)/%.o,$(wildcard tests/library/*.c)) $(BUILD)/librelaycp.a
$(BUILD)/tests/scenarios: $(SCENARIO_OBJECTS)
	$(LINK) -o $@ $^ $(API_LIBS)

$(BUILD)/tests/faulty-scenarios: $(BUILD)/tests/faults/allocations.o $(SCENARIO_OBJECTS)
	$(LINK) $(WRAPS) -o $@ $^ $(API_LIBS)

$(EXAMPLES) $(addprefix $(BUILD)/tests/bench/programs/,broadcast rounds round_trip): %: %.o $(BUILD)/librelaycp.a
	$(LINK) -o $@ $^ $(API_LIBS)

$(addprefix $(BUILD)/tests/bench/programs/,bare_chain thread_times): %: %.o
	$(LINK) -o $@ $^

$(BUILD)/tests/bench/programs/simulated: %: %.o $(SIM_OBJECTS) $(LIB_AND_TABLE)
	$(LINK) -o $@ $^ $(LIBS)

$(BUILD)/tests/bench/programs/mpi_%: tests/bench/programs/mpi_%.c
	@mkdir -p $(@D)
	mpicc $(OWN_CPPFLAGS) $(CFLAGS) -o $@ $<

$(BUILD)/tests/fuzz/fuzz_%: $(BUILD)/tests/fuzz/fuzz_%.o $(LIB_AND_TABLE)
	$(LINK) -fsanitize=fuzzer $(WRAPS) -o $@ $^ $(LIBS)

$(addprefix $(BUILD)/tests/fuzz/fuzz_,library requests): $(BUILD)/tests/fuzz/one_thread.o

test-programs: $(TEST_PROGRAMS)
fuzzers: $(FUZZERS)

test:
	@tests/tools/packages install build test
	@$(SUBMAKE) all test-programs static wheel-parts
	@tests/run $(BUILD)

test-all: test
	@tests/tools/packages install nfs systems
	@$(MAKE) --no-print-directory -s release
	@tests/run $(BUILD) --slow
	@tests/run $(BUILD) tests/nfs
	@BATS_TEST_TIMEOUT=1800 tests/run $(BUILD) $(filter-out %/readme.bats,$(wildcard tests/systems/*.bats))
	@BATS_TEST_TIMEOUT=1800 tests/run $(BUILD) tests/systems/readme.bats
	@SEEDS=200 BATS_TEST_TIMEOUT=1200 tests/run $(BUILD) tests/e2e/differential.bats

test-asan:
	@$(SUBMAKE) test-programs BUILD=$(BUILD)/asan CC=clang CFLAGS='$(SANITIZE) -fsanitize=address,undefined'
	@SEEDS=6 tests/run $(BUILD)/asan --sanitized

# The files that are left out start no threads that the rest do not.
TSAN_FILES ?= $(filter-out lab_% allocations atomic containers differential guards interference leftovers \
	old_kernel python schedulers simulator source,$(basename $(notdir $(wildcard tests/e2e/*.bats))))
test-tsan:
	@$(SUBMAKE) test-programs BUILD=$(BUILD)/tsan CC=clang CFLAGS='$(SANITIZE) -fsanitize=thread'
	@tests/run $(BUILD)/tsan --sanitized $(patsubst %,tests/unit/test_%.c,crew mover workers) \
		$(TSAN_FILES:%=tests/e2e/%.bats)

FUZZ_OPTIONS ?= -max_total_time=$(FUZZ_SECONDS)
fuzz:
	@$(SUBMAKE) fuzzers BUILD=$(BUILD)/fuzz CC=clang \
		CFLAGS='$(SANITIZE) -fsanitize=address,undefined,fuzzer-no-link'
	@tests/tools/fuzz $(BUILD)/fuzz/tests/fuzz $(FUZZ_OPTIONS)

# How far clang's analyzer follows the paths through a function. This is clang's own default.
ANALYZER_NODES ?= 225000
lint:
	clang-format --dry-run --Werror $(C_FILES)
	shellcheck -x $(filter-out $(PYTHON_FILES),$(SCRIPTS))
	ruff check --no-cache $(PYTHON_FILES)
	ruff format --no-cache --line-length 100 --check $(PYTHON_FILES)
	mypy --strict --scripts-are-modules --config-file tests/mypy.ini --cache-dir $(BUILD)/mypy $(PYTHON_FILES)
	tests/tools/layers
	@$(MAKE) --no-print-directory -s $(BUILD)/lint/relaycp BUILD=$(BUILD)/lint CFLAGS=-O0 AGENTS=
	tests/tools/symbols $(BUILD)/lint
	mandoc -Tlint -Wwarning man/*
	! mandoc -Tlint man/* 2>&1 | grep -v 'referenced manual not found\|mandoc.db'
	$(CC) $(OWN_CPPFLAGS) $(RDMA_FLAGS) $(MPI_FLAGS) $(OWN_CFLAGS) -Werror -fsyntax-only $(filter %.c,$(C_FILES))
	printf '%s\n' $(filter %.c,$(C_FILES)) | xargs -P "$$(nproc)" -I{} \
		clang-tidy --quiet {} -- $(OWN_CPPFLAGS) $(MPI_FLAGS) -std=c11 \
		-Xclang -analyzer-config -Xclang max-nodes=$(ANALYZER_NODES) 2>&1 | { ! grep -v 'warnings\? generated'; }

bench:
	@tests/tools/packages install build bench
	@$(SUBMAKE) all wheel-parts $(EXAMPLES) $(BENCH_PROGRAMS)
	@tests/bench/run $(BUILD)/relaycp $(SECTIONS)

bench-host: all $(BUILD)/tests/bench/programs/thread_times
	@tests/bench/host $(BUILD)/relaycp

SOAK_RUNS ?= 200
soak: all
	@tests/tools/soak $(BUILD)/relaycp 1 $(SOAK_RUNS)
