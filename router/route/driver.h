/* Driving a request. The caller's thread blocks for what that needs, or its task stops. */
#pragma once

#include "router/route/request.h"

/* Does the one thing that the request asks for, and advances it. */
void driver_step(struct request *request);
/* Repeats that until the request needs its caller: REQUEST_ATTEMPT, _SERVED or _FAILED. */
enum request_state driver_run(struct request *request);
/* Runs a request that needs no more attempts by its caller. A failure moves to `error`. */
MUST_CHECK bool driver_finish(struct request *request, shardring_error **error);
/* The same for one with a statement. It also ends the request, and is NULL on failure. */
PGresult *driver_result(struct request *request, shardring_error **error);
