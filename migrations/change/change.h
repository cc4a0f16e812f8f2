/* OLD */
#pragma once

#include "migrations/close/close.h"
#include "migrations/cluster/journal.h"
#include "migrations/plan/proposal.h"
