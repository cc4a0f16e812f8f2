# Builds the shop against the installed library. For a prefix of your own, set PKG_CONFIG_PATH.
CFLAGS ?= -O2 -Wall -Wextra

shop: main.c shop.c shop.h
	$(CC) $(CFLAGS) -o $@ main.c shop.c $$(pkg-config --cflags --libs shardring)
