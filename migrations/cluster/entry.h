/* OLD */
#pragma once

#include "migrations/cluster/journal.h"
