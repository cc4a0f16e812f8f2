# Builds the release that stored format 1 from git's history, for the tests of `upgrade`. Where
# there is no history, as in a tarball, it builds nothing, and those tests are skipped.

RELEASED_COMMIT := 90e6dac08941c72f8a763ea0124eff3f76b04a1d
RELEASED        := $(BUILD)/released

# Any of its test programs can act as its mover; see tests/support/cluster/mover.c.
$(RELEASED)/build/shardctl:
	@if git cat-file -e $(RELEASED_COMMIT) 2>/dev/null; then \
	    mkdir -p $(RELEASED) && git archive $(RELEASED_COMMIT) | tar -x -C $(RELEASED) && \
	    $(MAKE) -s -C $(RELEASED) BUILD=build CFLAGS=-O0 LDFLAGS= build/tests/integration/test_formats; \
	fi

$(RELEASED)/application: tests/formats/application.c $(RELEASED)/build/shardctl
	@[ ! -d $(RELEASED) ] || $(CC) -pthread -I$(RELEASED)/router $(shell pkg-config --cflags libpq) \
	    -o $@ $< $(RELEASED)/build/public/libshardring.a $(call libraries,$(LIBRARY_PACKAGES))

$(filter $(BUILD)/tests/integration/release/test_upgrade% %/test_journal,$(TEST_PROGRAMS)): | $(RELEASED)/application
