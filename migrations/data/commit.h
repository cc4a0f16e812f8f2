/* Old names, until their last users are converted. */
#pragma once

#include "migrations/data/write.h"

#define lockstep_finish_reference write_finish_reference
#define lockstep_finish_on_survivors write_finish_on_survivors

struct part {
    const char *shard;
    int64_t rows;
    enum outcome outcome;
};

struct lockstep {
    struct part *parts;
    size_t count;
};
