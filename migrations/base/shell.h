/* Putting users' text into the commands that shardctl prints. Pure. */
#pragma once

#include "migrations/base/arena.h"

/*
 * One word that any POSIX shell reads as exactly `text`. It holds no control character, so it
 * keeps its meaning when it is printed on a line, indented, or put in a comment.
 */
const char *shell_word(struct arena *arena, const char *text);
