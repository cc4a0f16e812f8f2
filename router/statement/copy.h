/* A copy of a caller's statement, for a call that outlasts the caller's memory. */
#pragma once

#include "shardring.h"

/* One allocation, for free(); NULL without memory. `statement` has passed check_statement(). */
shardring_statement *statement_copy(const shardring_statement *statement);
