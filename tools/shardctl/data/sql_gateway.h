/* The queries of `shardctl sql --all` that the shards alone cannot answer. */
#pragma once

#include "tools/shardctl/data/sql_job.h"

/*
 * For a query that has just been refused. Gives the gateway's rows to the job. Otherwise the error
 * says why the shards cannot answer, and why no gateway did.
 */
MUST_CHECK bool sql_gateway_read(struct sql_job *job);
