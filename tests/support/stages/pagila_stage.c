/* Loads Pagila, and makes a cluster of it. */
#include "tests/support/stages/pagila_stage.h"

#include <stdlib.h>
#include <string.h>

const char mend_payments[] = "UPDATE payment p SET customer_id = r.customer_id FROM rental r"
                             " WHERE r.rental_id = p.rental_id AND r.customer_id <> p.customer_id";

static char *pagila_file(const char *name)
{
    const char *directory = getenv("PAGILA");
    const char *path =
        text_of("%s/%s", directory ? directory : source_path("../shared/data/pagila"), name);

    if (!file_exists(path))
        test_skip("the Pagila sample database is not here; PAGILA can name its directory");
    return file_read(path, NULL);
}

struct database *pagila_load(struct server *server)
{
    static const char ownership[] = "OWNER TO postgres";
    char *schema = pagila_file("pagila-schema.sql");
    struct database *database = database_new(server);

    /* Everything is to be the operator's, so the lines that give it away become comments. */
    for (char *line = schema; (line = strstr(line, ownership)); line++)
        memset((char *)memrchr(schema, '\n', (size_t)(line - schema)) + 1, '-', 2);
    database_restore(database, AS_OPERATOR,
                     text_of("%s\nSET session_replication_role = replica;\n%s", schema,
                             pagila_file("pagila-data.sql")));
    database_define(database, "ANALYZE");
    return database;
}

struct testbed *pagila_on_one_shard(struct server *server)
{
    struct testbed *bed = testbed_new();

    testbed_use(bed, "a", pagila_load(server));
    shardctl_ok(bed, "init");
    testbed_add(bed, "a");
    shardctl_ok(bed, "table", "add", "customer", "rental", "payment", "--key", "customer_id",
                "--accept", PAGILA_DIFFERENCES);
    shardctl_ok(bed, "table", "add", REFERENCE_TABLES, "--reference", "--accept",
                PAGILA_DIFFERENCES);
    return bed;
}
