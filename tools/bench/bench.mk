# Builds and runs the benchmarks. The Makefile includes this.

.PHONY: bench bench-programs

# ONLY picks benchmarks by name: make bench ONLY='load move'
bench:
	@CC='$(CC)' tools/setup.sh bench
	@$(MAKE) $(PARALLEL) -s bench-programs
	@tools/bench/bench.sh $(BUILD) $(ONLY)

bench-programs: $(BUILD)/shardctl
