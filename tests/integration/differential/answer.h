/* What a statement gave, in one form for every route. */
#pragma once

#include <jansson.h>
#include <libpq-fe.h>
#include <stdbool.h>

/* It starts as zeroes. */
struct answer {
    const char *error; /* NULL if the statement succeeded */
    const char **rows;
    size_t count;
    bool has_tally; /* not every route tells it */
    long tally;     /* the rows read or written */
};

/* Adds the rows and the tally of a result, or takes its error. */
void answer_add_result(struct answer *answer, const PGresult *result);
/* The same from shardctl's JSON. */
void answer_add_json(struct answer *answer, const json_t *document);
/* Its rows, one on a line. */
const char *answer_text(struct answer *answer, bool keeps_order);
