/* Comparing words, to guess what a user meant to type. Pure. */
#pragma once

#include "migrations/base/arena.h"

/* The fewest letters to add, drop or change, to turn one word into the other. */
size_t spelling_distance(struct arena *arena, const char *one, const char *other, bool any_case);
