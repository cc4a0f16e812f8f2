/*
 * A process that outlives the test program, however that ends, to stop its children and remove its
 * files. Tests have no need of this header.
 */
#pragma once

#include <sys/types.h>

/* The directory that holds all of this program's files. The first call starts the janitor. */
const char *janitor_directory(void);

/* Has the janitor send `signal` to a child, unless that is forgotten first. */
void janitor_watch(pid_t child, int signal);
void janitor_forget(pid_t child);

/* Signals a process, and then its children. */
void signal_family(pid_t parent, int signal);
void remove_tree(const char *path);
