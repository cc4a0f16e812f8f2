#pragma once

#include "migrations/move/move.h"

#define crew_run workers_run
#define crew_undo workers_undo
