/* This build, installed in a scratch prefix, as a program outside the tree would find it. */
#pragma once

/* Runs `make install` or `make uninstall`. */
void make_target(const char *target, const char *prefix, const char *destdir);
/* A new prefix that has had `make install`. */
const char *installed(void);

/* Runs a shell command that must succeed, in the prefix and with it in reach. Gives its stdout. */
const char *run_in(const char *prefix, const char *command);
