/* Makes gateways as an operator would. */
#include "tests/support/stages/gateway_stage.h"

#include <string.h>

struct database *gateway_prepare(struct testbed *bed, struct server *server,
                                 enum gateway_shape shape)
{
    struct database *database = database_new(server);
    struct process *refusal = shardctl_fails(bed, "--json", "gateway", "create", database->dsn);
    const char *script = json_text_at(process_json(refusal), "superuser_sql");
    const char *end =
        shape == WITH_OPERATOR_CLASSES ? strchr(script, '\0') : strstr(script, "CREATE SCHEMA");

    run_sql(as_superuser(database), "%.*s", (int)(end - script), script);
    return database;
}

struct database *gateway_new(struct testbed *bed, struct server *server, enum gateway_shape shape)
{
    struct database *database = gateway_prepare(bed, server, shape);

    process_expect(
        shardctl_launch(bed,
                        (struct launch){.arguments = LIST("gateway", "create", database->dsn,
                                                          "--reader", APPLICATION_USER),
                                        .environment = LIST("PGPASSWORD=" APPLICATION_PASSWORD)}),
        0);
    return database;
}

const char *assert_same_rows(PGconn *plain, PGconn *gateway, const char *query)
{
    const char *sorted = text_of("SELECT q::text COLLATE \"C\" FROM (%s) AS q ORDER BY 1", query);
    const char *expected = query_text(plain, "%s", sorted);
    const char *found = query_text(gateway, "%s", sorted);

    if (strcmp(expected, found) != 0)
        test_fail("%s\none database:\n%.1000s\nthe gateway:\n%.1000s", query, expected, found);
    return found;
}
