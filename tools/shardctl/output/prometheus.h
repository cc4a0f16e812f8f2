/* The status as metrics. */
#pragma once

#include <jansson.h>

/* Prints the document of `status --json` in Prometheus's text format. */
void print_metrics(const json_t *status);
