/* The lists of hosts, addresses and ports in libpq's options. */
#pragma once

#include "router/base/error.h"

bool hosts_are_several(const PQconninfoOption *options);

/*
 * Gives `options` the lists of `used`, without the address that `silent` is waiting for. False if
 * no other is left, or memory runs out.
 */
MUST_CHECK bool hosts_leave_out(PQconninfoOption *options, const PQconninfoOption *used,
                                const PGconn *silent);
