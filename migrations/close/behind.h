/* OLD */
#pragma once

#include "migrations/journal/behind.h"
