/* A gateway for a testbed, and comparing its answers with those of one plain database. */
#pragma once

#include "tests/support/cluster/testbed.h"

enum gateway_shape { WITH_OPERATOR_CLASSES, WITHOUT_OPERATOR_CLASSES };

/*
 * An empty database in which a superuser has run what `gateway create` asks for. It is on the
 * shared server if `server` is NULL.
 */
struct database *gateway_prepare(struct testbed *bed, struct server *server,
                                 enum gateway_shape shape);
/* Such a database, made the gateway. The application's role is a reader, with its password. */
struct database *gateway_new(struct testbed *bed, struct server *server, enum gateway_shape shape);

/* The query must give both sessions the same rows, in any order. Returns them, sorted. */
const char *assert_same_rows(PGconn *plain, PGconn *gateway, const char *query);
