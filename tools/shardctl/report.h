/* The report of a plan. It is made as JSON, and every other format is drawn from that. */
#pragma once

#include "migrations/proposal.h"

json_t *report_of(const struct proposal *proposal, const char *command);
/* Replaces the estimates with what the change has really moved. */
void report_add_outcome(json_t *report, const struct change *change);

void report_print(const json_t *report);
