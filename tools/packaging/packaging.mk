# Installing, and making a source archive or a Debian package. The Makefile includes this.

PREFIX ?= /usr/local
LIBDIR ?= $(PREFIX)/lib

# The pkg-config files need absolute paths, and no shell has expanded the ~ of PREFIX=~/dir.
absolute = $(abspath $(patsubst ~/%,$(HOME)/%,$(1)))
prefix   = $(call absolute,$(PREFIX))
libdir   = $(call absolute,$(LIBDIR))

MANUALS := $(addprefix $(BUILD)/man/,shardctl.1 shardring.3 shardring.ini.5)
DOCS    := $(filter-out docs/man/%,$(wildcard README.md CHANGELOG.md CONTRIBUTING.md docs/*.md docs/*/*))

# What is installed, as SOURCE:DESTINATION.
PROGRAM_FILES = $(BUILD)/shardctl:$(prefix)/bin/shardctl
DATA_FILES    = router/shardring.h:$(prefix)/include/shardring.h \
                $(BUILD)/$(SONAME):$(libdir)/$(SONAME) \
                $(BUILD)/public/libshardring.a:$(libdir)/libshardring.a \
                $(foreach page,$(MANUALS),$(page):$(prefix)/share/man/man$(subst .,,$(suffix $(page)))/$(notdir $(page))) \
                $(foreach file,$(DOCS),$(file):$(prefix)/share/doc/shardring/$(file)) \
                tools/packaging/shardctl.bash:$(prefix)/share/bash-completion/completions/shardctl \
                tools/packaging/shardctl.zsh:$(prefix)/share/zsh/$(ZSH_FUNCTIONS)/_shardctl
PC_FILES      = $(foreach name,shardring shardring-static,tools/packaging/$(name).pc.in:$(libdir)/pkgconfig/$(name).pc)
ZSH_FUNCTIONS ?= site-functions

from = $(word 1,$(subst :, ,$(1)))
to   = '$(DESTDIR)$(word 2,$(subst :, ,$(1)))'
refresh_linker = if [ -z '$(DESTDIR)' ] && [ '$(prefix)' = /usr/local ]; then ldconfig || true; fi

.PHONY: install uninstall dist deb

all: $(MANUALS)

$(BUILD)/man/shardctl.1: $(BUILD)/shardctl
$(BUILD)/man/shardring.3: router/shardring.h
$(MANUALS): $(BUILD)/man/%: docs/man/%.in tools/packaging/manual.sh
	$(call step,MAN) tools/packaging/manual.sh $< $(VERSION) $(BUILD)/shardctl router/shardring.h > $@

install: all
	@$(foreach file,$(PROGRAM_FILES),install -D -m 755 $(call from,$(file)) $(call to,$(file)) &&) \
	 $(foreach file,$(DATA_FILES),install -D -m 644 $(call from,$(file)) $(call to,$(file)) &&) \
	 $(foreach file,$(PC_FILES),sed 's|@PREFIX@|$(prefix)|; s|@LIBDIR@|$(libdir)|; s|@VERSION@|$(VERSION)|' \
	     $(call from,$(file)) | install -D -m 644 /dev/stdin $(call to,$(file)) &&) \
	 ln -sf $(SONAME) '$(DESTDIR)$(libdir)/libshardring.so'
	@$(refresh_linker)
	@echo 'Installed shardctl and libshardring in $(DESTDIR)$(prefix)'

uninstall:
	@$(RM) $(foreach file,$(PROGRAM_FILES) $(DATA_FILES) $(PC_FILES),$(call to,$(file))) \
	    '$(DESTDIR)$(libdir)/libshardring.so'
	@find '$(DESTDIR)$(prefix)/share/doc/shardring' -type d -empty -delete 2>/dev/null || true
	@$(refresh_linker)
	@echo 'Removed shardctl and libshardring from $(DESTDIR)$(prefix)'

dist:
	@mkdir -p $(BUILD)
	@tar --create --gzip --file=$(BUILD)/shardring-$(VERSION).tar.gz --sort=name --owner=0 --group=0 \
	    --transform='s|^|shardring-$(VERSION)/|' .ci .clang-format .clang-tidy .gitignore LICENSE \
	    Makefile README.md CHANGELOG.md CONTRIBUTING.md docs migrations router schema tests tools
	@echo 'Made $(BUILD)/shardring-$(VERSION).tar.gz'

deb:
	@CC='$(CC)' tools/setup.sh deb
	@$(RM) -r $(BUILD)/deb
	@$(MAKE) $(PARALLEL) -s install DESTDIR=$(BUILD)/deb PREFIX=/usr ZSH_FUNCTIONS=vendor-completions \
	    LIBDIR=/usr/lib/$$(dpkg-architecture --query DEB_HOST_MULTIARCH) >/dev/null
	@tools/packaging/deb.sh $(BUILD)/deb $(VERSION) $(BUILD)
