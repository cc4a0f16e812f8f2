# The model, and the long tests: make soak SEED=7 COUNT=100. SOAK tells a program to run all that it has.

SEED  ?= 1
COUNT ?= 100

SOAK_TESTS = $(patsubst tests/%.c,%,$(shell grep -l '"SOAK"' $(TEST_SOURCES)))

.PHONY: soak model

model:
	@CC='$(CC)' tools/setup.sh model
	@CC='$(CC)' tests/model/check.sh $(BUILD)/model

soak:
	@SOAK=1 SEED='$(SEED)' COUNT='$(COUNT)' TIME_LIMIT="$${TIME_LIMIT:-0}" \
	    $(MAKE) test TESTS='$(or $(TESTS),$(SOAK_TESTS))'
