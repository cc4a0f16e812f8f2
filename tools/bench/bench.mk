# Builds and runs the benchmarks. The Makefile includes this.

BENCH_PROGRAMS := $(patsubst tools/bench/%.c,$(BUILD)/bench-%,$(wildcard tools/bench/*.c))

.PHONY: bench bench-programs

# ONLY picks benchmarks by name: make bench ONLY='load move'
bench:
	@CC='$(CC)' tools/setup.sh bench
	@$(MAKE) $(PARALLEL) -s bench-programs
	@tools/bench/bench.sh $(BUILD) $(ONLY)

bench-programs: $(BUILD)/shardctl $(BENCH_PROGRAMS)

$(BUILD)/bench-link: $(BUILD)/tests/support/relay.o
$(BUILD)/bench-lookup: LIBRARY_PACKAGES += libmemcached
$(BENCH_PROGRAMS): $(BUILD)/bench-%: $(BUILD)/tools/bench/%.o $(BUILD)/libmigrations.a $(BUILD)/libshardring.a
	$(call step,LINK) $(LINK) -o $@ $^ $(call libraries,$(LIBRARY_PACKAGES))
