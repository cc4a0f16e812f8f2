/* The old path, until its last users are converted. */
#pragma once

#include "migrations/data/commit.h"
#include "migrations/load/staged.h"
