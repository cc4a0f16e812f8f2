/* The old name of ids.h. */
#pragma once

#include "migrations/provision/ids.h"
