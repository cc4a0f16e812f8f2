# Builds libshardring and shardctl into $(BUILD).
#
#   make            the libraries and shardctl; V=1 shows the commands
#   make install    see docs/starting/installing.md, also for uninstall, dist and deb
#   make demo       a live resharding, on throwaway servers
#   make bench      see docs/reference/performance.md
#   make test       see CONTRIBUTING.md, also for soak and fuzz
#   make lint       formatting, static analysis and the layers; make format mends the former

VERSION := 0.2.0
SONAME  := libshardring.so.1
BUILD   ?= build
CFLAGS  ?= -O2 -g
OBJCOPY ?= objcopy

LIBRARY_PACKAGES  := libpq sqlite3 inih
SHARDCTL_PACKAGES := $(LIBRARY_PACKAGES) jansson
PACKAGES           = $(SHARDCTL_PACKAGES)

# pkg-config is asked only when a recipe runs, by when tools/setup.sh has seen to the packages.
WARNINGS := -Wall -Wextra -Wpedantic -Wshadow -Wconversion -Wstrict-prototypes \
            -Wmissing-prototypes -Wformat=2 -Wwrite-strings -Wvla -Wundef
INCLUDES  = -I. -Irouter -I$(BUILD) -D_GNU_SOURCE -DSHARDRING_VERSION='"$(VERSION)"' \
            $(shell pkg-config --cflags $(PACKAGES))
COMPILE   = $(CC) -std=c11 -pthread -fPIC -fvisibility=hidden $(WARNINGS) $(INCLUDES) \
            $(CPPFLAGS) $(CFLAGS) -MMD -MP
LINK      = $(CC) -pthread $(CFLAGS) $(LDFLAGS)
libraries = $(shell pkg-config --libs $(1)) -lm
objects   = $(patsubst %,$(BUILD)/%.o,$(basename $(wildcard $(1))))

# Starts a recipe line that makes $@: says so in a word, unless V=1 asks for the whole command.
step = @mkdir -p $(@D)$(if $(V),$(newline), && printf '  %-5s %s\n' $(1) $(@:$(BUILD)/%=%) && )
define newline


endef

# For targets that install packages first and build afterwards, on every core unless told.
MAKEFLAGS += --no-print-directory
PARALLEL   = $(if $(filter -j%,$(MAKEFLAGS)),,-j$(shell nproc))

SQL        := $(sort $(wildcard schema/*/*.sql schema/*/*/*.sql))
ROUTER     := $(call objects,router/*/*.c schema/catalog/*.sql schema/router/*.sql)
MIGRATIONS := $(filter-out $(ROUTER),$(call objects,migrations/*/*.c $(SQL)))
SHARDCTL   := $(call objects,tools/shardctl/*.c tools/shardctl/*/*.c)
DEMO       := $(call objects,tools/demo/*.c)

.PHONY: all demo clean FORCE
.DELETE_ON_ERROR:

all: $(BUILD)/shardctl $(BUILD)/public/libshardring.a $(BUILD)/libshardring.so

# Every object waits for this header, so it is also the place to name missing packages.
$(BUILD)/schema/sql.h: FORCE
	@CC='$(CC)' tools/setup.sh build
	@mkdir -p $(@D)
	@tools/embed.sh header $(SQL) | cmp -s - $@ || tools/embed.sh header $(SQL) > $@

$(BUILD)/schema/%.o: schema/%.sql tools/embed.sh | $(BUILD)/schema/sql.h
	$(call step,SQL) tools/embed.sh source $< | $(CC) -fPIC -fvisibility=hidden $(CFLAGS) -x c -c -o $@ -

$(BUILD)/%.o: %.c | $(BUILD)/schema/sql.h
	$(call step,CC) $(COMPILE) -c -o $@ $<

# The static library that is installed hides its inner names, which could clash with a program's.
$(BUILD)/public/shardring.o: $(ROUTER)
	$(call step,LINK) $(CC) -r -nostdlib -o $@ $^ && $(OBJCOPY) --localize-hidden $@

$(BUILD)/public/libshardring.a: $(BUILD)/public/shardring.o
$(BUILD)/libshardring.a: $(ROUTER)
$(BUILD)/libmigrations.a: $(MIGRATIONS)
$(BUILD)/%.a:
	$(call step,AR) $(RM) $@ && $(AR) rcs $@ $^

$(BUILD)/$(SONAME): $(ROUTER)
	$(call step,LINK) $(LINK) -shared -Wl,-soname,$(SONAME) -o $@ $^ $(call libraries,$(LIBRARY_PACKAGES))

$(BUILD)/libshardring.so: $(BUILD)/$(SONAME)
	@ln -sf $(SONAME) $@

$(BUILD)/shardctl: $(SHARDCTL) $(BUILD)/libmigrations.a $(BUILD)/libshardring.a
	$(call step,LINK) $(LINK) -o $@ $^ $(call libraries,$(SHARDCTL_PACKAGES)) -lcsv

$(BUILD)/demo-writer: $(DEMO) $(BUILD)/libshardring.a
	$(call step,LINK) $(LINK) -o $@ $^ $(call libraries,$(LIBRARY_PACKAGES))

demo:
	@CC='$(CC)' tools/setup.sh demo
	@$(MAKE) $(PARALLEL) -s $(BUILD)/shardctl $(BUILD)/demo-writer
	@tools/demo/demo.sh $(BUILD)

clean:
	$(RM) -r $(BUILD)

include tools/packaging/packaging.mk
include tools/bench/bench.mk
include tests/tests.mk

-include $(wildcard $(foreach part,router migrations tools tests,$(BUILD)/$(part)/*.d \
                    $(BUILD)/$(part)/*/*.d $(BUILD)/$(part)/*/*/*.d))
