/* Random statements, and the tables that they run on. */
#pragma once

#include <stdbool.h>

/* Keys are from 1 to KEYS, and so are most other numbers, so that a wrong join finds rows. */
enum { KEYS = 12 };

/* What a cluster must do with a statement that one database runs, besides not answering wrongly. */
enum duty {
    DUTY_ANSWER,
    DUTY_NONE,
    DUTY_REFUSE /* if it writes a row */
};

struct statement {
    int key;       /* that of its call */
    int neighbour; /* another key of that shard */
    const char *sql;
    enum duty duty;
};

/* From 0 to count - 1. */
int grammar_draw(unsigned *random, int count);
/* SQL that makes the tables and views, and fills them. */
const char *grammar_schema(unsigned seed);
/* Sets `sql` and `duty`, from a pattern such as "{query}". */
void grammar_generate(unsigned *random, const char *pattern, struct statement *statement);
