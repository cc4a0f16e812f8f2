/* Progress on stderr: one line that is rewritten at a terminal, or occasional lines in a log. */
#pragma once

#include <stdbool.h>

#include "migrations/base/events.h"

/* Starts as {0}. */
struct progress {
    bool line_open;
    int64_t last_printed;
    char *last_notice;
};

void progress_report(void *context, const struct event *event);
/* Leaves the terminal ready for other output. */
void progress_end(struct progress *progress);
