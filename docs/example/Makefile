# Builds the shop against the installed library. For a prefix of your own, set PKG_CONFIG_PATH.
CFLAGS ?= -O2 -Wall -Wextra
SOURCES = main.c customers.c shop.c support.c

shop: $(SOURCES) shop.h support.h
	$(CC) $(CFLAGS) -o $@ $(SOURCES) $$(pkg-config --cflags --libs shardring)

# This one also needs libuv: make loop
loop: loop.c
	$(CC) $(CFLAGS) -o $@ loop.c $$(pkg-config --cflags --libs shardring libuv)
