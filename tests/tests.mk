# Builds and runs the tests and the linters. The Makefile includes this.

# The slow suites come first, so that the quick ones fill the gaps at the end.
TEST_SOURCES  := $(foreach suite,crash integration cli unit,$(wildcard tests/$(suite)/test_*.c tests/$(suite)/*/test_*.c))
TEST_PROGRAMS := $(TEST_SOURCES:%.c=$(BUILD)/%)
TEST_PACKAGES := $(SHARDCTL_PACKAGES) cmocka
TEST_DEFINES  := -DSOURCE_DIRECTORY='"$(CURDIR)"' -DBUILD_COMPILER='"$(CC) $(filter -f%,$(CFLAGS))"'

# The programs that lean most on a server's catalogs, parse trees, locks and pg_dump, for a second version.
VERSION_TESTS := crash/test_history integration/differential integration/release/test_formats \
    $(addprefix integration/across/test_,bulk_ddl claim_values claims) \
    $(addprefix cli/test_,load_values meaning) \
    $(addprefix integration/check/test_,attempts cloning differences settings verify) \
    $(addprefix integration/data/test_,ids reference_keys reference_tables) \
    $(addprefix integration/gateway/test_,merge moves pagila queries schemas sql traps) \
    $(addprefix integration/move/test_,constraints lifecycle_memory pagila standbys whole) \
    $(addprefix integration/router/test_,fanout_queries keyed keys plain_writes retyping sessions statements tokens)

# Long programs, which run only if TESTS names them or WITH_LONG is set, as it is in CI.
LONG_TESTS := crash/test_failovers cli/test_plans integration/check/test_access \
    integration/data/test_reference_keys integration/release/test_upgrade \
    $(addprefix integration/across/test_,claim_moves index_changes many_decisions) \
    $(addprefix integration/gateway/test_,busy_shards create follow moves pagila readers_logins schemas_changing) \
    $(addprefix integration/hosts/test_,failover silence) \
    $(addprefix integration/move/test_,constraints dry_run journal pagila pins rebalance rounds) \
    $(addprefix integration/router/test_,maps stale_routers) \
    $(addprefix integration/timing/test_,failover operators tables)

# TESTS and EXCEPT pick programs by the start of their path: make test TESTS='unit cli/test_route'
starting      = $(filter $(1:%=$(BUILD)/tests/%%),$(TEST_PROGRAMS))
USUAL_TESTS  := $(filter-out $(if $(WITH_LONG),,$(call starting,$(LONG_TESTS))),$(TEST_PROGRAMS))
CHOSEN_TESTS := $(filter-out $(call starting,$(EXCEPT)),$(if $(TESTS),$(call starting,$(TESTS)),$(USUAL_TESTS)))

# The harness is always linked, for its constructor; the other helpers only where they are used.
HARNESS := $(BUILD)/tests/support/harness.o
HELPERS := $(filter-out $(HARNESS) $(TEST_PROGRAMS:=.o),$(call objects,tests/*/*.c tests/*/*/*.c))

.PHONY: test test-programs lint format

test:
	@CC='$(CC)' tools/setup.sh test
	@$(MAKE) $(PARALLEL) -s test-programs
	@tools/run-tests.sh $(CHOSEN_TESTS)

test-programs: all $(CHOSEN_TESTS)

$(BUILD)/tests/%.o: PACKAGES = $(TEST_PACKAGES)
$(BUILD)/tests/%.o: INCLUDES += $(TEST_DEFINES)

# The tests' own code needs no optimizer, whatever CFLAGS says, and gold links quicker.
$(BUILD)/tests/%.o: private override CFLAGS += -O0
$(TEST_PROGRAMS): private override CFLAGS += $(if $(shell command -v ld.gold),-fuse-ld=gold)

$(BUILD)/tests/libhelpers.a: $(HELPERS)

$(TEST_PROGRAMS): %: %.o $(HARNESS) $(BUILD)/tests/libhelpers.a $(BUILD)/libmigrations.a $(BUILD)/libshardring.a
	$(call step,LINK) $(LINK) -o $@ $^ $(call libraries,$(TEST_PACKAGES)) -lcsv

$(filter-out $(BUILD)/tests/unit/%,$(TEST_PROGRAMS)): | all

ALLOCATORS := malloc calloc reallocarray strdup vasprintf getcwd getline __getdelim newlocale \
              mprotect PQconnectStart PQconninfo PQconninfoParse
$(BUILD)/tests/integration/router/test_no_memory: private override LDFLAGS += $(ALLOCATORS:%=-Wl,--wrap=%)

# These use tests/support/stages/requests.h.
$(filter %/test_no_memory $(BUILD)/tests/integration/across/test_many%,$(TEST_PROGRAMS)): \
    private override LDFLAGS += -Wl,--wrap=PQpipelineSync

# tests/crash/history/lives.c reads the statements too.
SENDERS := PQsendPrepare PQsendQueryPrepared PQsendQueryParams PQpipelineSync
$(BUILD)/tests/crash/test_history: private override LDFLAGS += $(SENDERS:%=-Wl,--wrap=%)

C_FILES := $(wildcard $(addsuffix /*.[ch],router router/* migrations/* tools/* tools/*/* tests/* tests/*/*))
SCRIPTS := $(wildcard .ci/run tools/*.sh tools/*/*.sh tools/*/*.bash tests/*/*.sh)
TIDY    := $(addprefix tidy/,$(filter %.c,$(C_FILES)))

# How many steps clang's analyzer may explore in one function. This is its own default.
ANALYZER_NODES ?= 225000

.PHONY: $(TIDY)

lint: $(TIDY)
	clang-format --dry-run --Werror $(C_FILES)
	tools/check-layers.sh
	shellcheck --external-sources $(SCRIPTS)

$(TIDY): PACKAGES = $(TEST_PACKAGES)
$(TIDY): tidy/%: $(BUILD)/schema/sql.h
	@findings=$$(clang-tidy --quiet $* -- -std=c11 $(INCLUDES) $(TEST_DEFINES) \
	    -Xclang -analyzer-config -Xclang max-nodes=$(ANALYZER_NODES) 2>&1) \
	    || { echo "$$findings"; exit 1; }

format:
	clang-format -i $(C_FILES)

include tests/soak.mk
include tests/fuzz/fuzz.mk
include tests/formats/released.mk
