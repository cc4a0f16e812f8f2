# Fuzzes each parser for a while: make fuzz FUZZ_SECONDS=600 PARSERS='key csv'

FUZZ_SECONDS ?= 30
PARSERS      ?= $(notdir $(wildcard tests/fuzz/seeds/*))
FUZZ_LEVEL   ?= -O1
FUZZ_BUILD   := $(BUILD)/fuzz
FUZZ_FLAGS   := $(FUZZ_LEVEL) -g -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all

.PHONY: fuzz

fuzz:
	@tools/setup.sh fuzz
	@$(MAKE) $(PARALLEL) -s BUILD=$(FUZZ_BUILD) CC=clang CFLAGS='$(FUZZ_FLAGS)' $(PARSERS:%=fuzz/%)

$(BUILD)/fuzzer: $(BUILD)/tests/fuzz/parsers.o $(filter-out %/main.o,$(SHARDCTL)) \
                 $(BUILD)/libmigrations.a $(BUILD)/libshardring.a
	$(call step,LINK) $(LINK) -o $@ $^ $(call libraries,$(SHARDCTL_PACKAGES)) -lcsv

# The corpus stays for the next run, and so does any input that fails.
fuzz/%: tests/fuzz/seeds/% $(BUILD)/fuzzer
	@mkdir -p $(BUILD)/corpus/$* && cp $< $(BUILD)/corpus/$*/seed
	@PARSER=$* $(BUILD)/fuzzer -max_total_time=$(FUZZ_SECONDS) -timeout=10 -artifact_prefix=$(BUILD)/$*- \
	    $(BUILD)/corpus/$* >$(BUILD)/$*.log 2>&1 || { tail -n 40 $(BUILD)/$*.log; exit 1; }
	@echo "$*: $$(tail -n 1 $(BUILD)/$*.log)"
