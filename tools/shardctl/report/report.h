/* The report of a plan. It is made as JSON, and every other format is drawn from that. */
#pragma once

#include "migrations/plan/proposal.h"
#include "tools/shardctl/cli/invocation.h"

json_t *report_of(const struct proposal *proposal, const char *command);
/* Replaces the moves' estimates with what the change has really moved. */
void report_add_outcome(json_t *report, struct change *change, int64_t milliseconds);

/* text.c */

void report_print(struct arena *arena, const json_t *report);
/* What the time estimate rests on, such as "1 job at an assumed 10.0 MB/s". */
const char *report_time_basis(struct arena *arena, const json_t *time);
/* What the expected pause rests on, such as "round trips of up to 20.3 ms". */
const char *report_pause_basis(struct arena *arena, const json_t *report);
/* The members of an array, with the most bytes first. */
const json_t **report_by_size(struct arena *arena, const json_t *items);

/* file.c. Without --report, these do nothing. */

/* What the HTML page needs beside the JSON. It outlives the proposal, and the ring before. */
struct page {
    const char **colours;       /* by shard */
    const char *before, *after; /* the rings, as the contents of an <svg> */
};

/* Refuses a path that cannot be written, or that is one of shardctl's own files. */
MUST_CHECK bool page_check(struct invocation *invocation);
/* Writes the invocation's document as a page. */
MUST_CHECK bool page_write(struct invocation *invocation, const struct page *page,
                           shardring_error **error);
/* The same once the outcome is known. Failing then only prints a warning. */
void page_update(struct invocation *invocation, const struct page *page);

/* ring.c */

/* Beyond this many shards, only those that change most have a colour of their own. */
enum { PAGE_COLOURS = 10 };

/* Without --report, the page is empty. */
struct page page_draw(struct invocation *invocation, const struct proposal *proposal);
bool page_has_colour(const struct page *page, size_t shard);

/* html.c */

void page_print(FILE *to, struct arena *arena, const struct page *page, const json_t *report);
/* Text as HTML, with control characters spelt out. */
const char *html_text(struct arena *arena, const char *text);

/* style.c */

extern const char page_style[];
