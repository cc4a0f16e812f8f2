/* The Pagila sample database. A test that asks for it is skipped if its files are not there. */
#pragma once

#include "tests/support/cluster/testbed.h"

#define REFERENCE_TABLES                                                                      \
    "actor", "address", "category", "city", "country", "film", "film_actor", "film_category", \
        "inventory", "language", "staff", "store"

/* The kinds that its schema has, which `table add` accepts ahead of the split. */
#define PAGILA_DIFFERENCES "unique,foreign-key,cascade,materialized-view"

enum { CUSTOMERS = 599 };

/* Gives each payment its rental's customer, without which the database cannot be split. */
extern const char mend_payments[];

/* On the shared server if `server` is NULL. */
struct database *pagila_load(struct server *server);
/* A cluster whose one shard, a, has that database, with its tables registered. */
struct testbed *pagila_on_one_shard(struct server *server);
