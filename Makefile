# Builds libshardring and shardctl into $(BUILD).

VERSION := 0.1.0
SONAME  := libshardring.so.0
BUILD   ?= build
CFLAGS  ?= -O2 -g

LIBRARY_PACKAGES  := libpq sqlite3 inih
SHARDCTL_PACKAGES := $(LIBRARY_PACKAGES) jansson

WARNINGS := -Wall -Wextra -Wpedantic -Wshadow -Wconversion -Wstrict-prototypes \
            -Wmissing-prototypes -Wformat=2 -Wwrite-strings -Wvla -Wundef
INCLUDES  = -I. -Irouter -I$(BUILD) -D_GNU_SOURCE -DSHARDRING_VERSION='"$(VERSION)"' \
            $(shell pkg-config --cflags $(SHARDCTL_PACKAGES))
COMPILE   = $(CC) -std=c11 -pthread -fPIC -fvisibility=hidden $(WARNINGS) $(INCLUDES) \
            $(CPPFLAGS) $(CFLAGS) -MMD -MP
LINK      = $(CC) -pthread $(CFLAGS) $(LDFLAGS)
libraries = $(shell pkg-config --libs $(1)) -lm
objects   = $(patsubst %,$(BUILD)/%.o,$(basename $(wildcard $(1))))

SQL        := $(sort $(wildcard schema/*/*.sql))
ROUTER     := $(call objects,router/*.c schema/catalog/*.sql schema/router/*.sql)
MIGRATIONS := $(filter-out $(ROUTER),$(call objects,migrations/*.c $(SQL)))
SHARDCTL   := $(call objects,tools/shardctl/*.c)

.PHONY: all clean FORCE
.SECONDARY:

all: $(BUILD)/shardctl $(BUILD)/libshardring.a $(BUILD)/libshardring.so

$(BUILD)/schema/sql.h: FORCE
	@mkdir -p $(@D)
	@tools/embed.sh header $(SQL) > $@.new && { cmp -s $@.new $@ && rm $@.new || mv $@.new $@; }

$(BUILD)/schema/%.o: schema/%.sql tools/embed.sh
	@mkdir -p $(@D)
	tools/embed.sh source $< | $(CC) -fPIC -fvisibility=hidden $(CFLAGS) -x c -c -o $@ -

$(BUILD)/%.o: %.c | $(BUILD)/schema/sql.h
	@mkdir -p $(@D)
	$(COMPILE) -c -o $@ $<

$(BUILD)/libshardring.a: $(ROUTER)
	$(RM) $@ && $(AR) rcs $@ $^

$(BUILD)/libmigrations.a: $(MIGRATIONS)
	$(RM) $@ && $(AR) rcs $@ $^

$(BUILD)/libshardring.so: $(ROUTER)
	$(LINK) -shared -Wl,-soname,$(SONAME) -o $(BUILD)/$(SONAME) $^ $(call libraries,$(LIBRARY_PACKAGES))
	ln -sf $(SONAME) $@

$(BUILD)/shardctl: $(SHARDCTL) $(BUILD)/libmigrations.a $(BUILD)/libshardring.a
	$(LINK) -o $@ $^ $(call libraries,$(SHARDCTL_PACKAGES))

clean:
	$(RM) -r $(BUILD)

-include $(wildcard $(BUILD)/*/*.d $(BUILD)/*/*/*.d)
