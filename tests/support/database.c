/* Creates a test's databases, and drops those on the shared server when it ends. */
#include "tests/support/database.h"

#include <string.h>

#include "tests/support/process.h"

static const struct {
    const char *user, *password;
} logins[LOGIN_COUNT] = {
    [AS_OPERATOR] = {OPERATOR_USER, OPERATOR_PASSWORD},
    [AS_APPLICATION] = {APPLICATION_USER, APPLICATION_PASSWORD},
    [AS_SUPERUSER] = {SUPERUSER, SUPERUSER_PASSWORD},
};

static const char list_grants[] =
    "SELECT format('GRANT USAGE ON SCHEMA %1$I TO %2$I;"
    "               GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA %1$I TO %2$I;"
    "               GRANT USAGE ON ALL SEQUENCES IN SCHEMA %1$I TO %2$I',"
    "              nspname, '" APPLICATION_USER "')"
    "  FROM pg_namespace WHERE pg_has_role(nspowner, 'USAGE') AND nspname <> 'shardring'";

static const char list_role_drops[] =
    "SELECT format('DROP OWNED BY %1$I; DROP ROLE %1$I', rolname) FROM pg_roles"
    " WHERE rolname !~ '^pg_'"
    "   AND rolname NOT IN ('" SUPERUSER "', '" OPERATOR_USER "', '" APPLICATION_USER "')"
    "   AND NOT EXISTS (SELECT FROM pg_database WHERE datname ~ '^test_')";

/* Runs the statements that a query lists. */
static void run_listed(PGconn *connection, const char *query)
{
    const PGresult *statements = query_rows(connection, "%s", query);

    for (int row = 0; row < PQntuples(statements); row++)
        run_sql(connection, "%s", PQgetvalue(statements, row, 0));
}

static void drop_database(void *thing)
{
    const struct database *database = thing;
    PGconn *server = server_shared_session();

    if (query_bool(server, "SELECT count(*) > 0 FROM pg_prepared_xacts WHERE database = '%s'",
                   database->name)) {
        PGconn *inside = database_connect(database, AS_SUPERUSER);
        run_listed(inside, "SELECT format('ROLLBACK PREPARED %L', gid) FROM pg_prepared_xacts"
                           " WHERE database = current_database()");
        test_release(inside);
    }
    run_sql(server, "DROP DATABASE IF EXISTS %s (FORCE)", database->name);
    run_listed(server, list_role_drops);
}

static struct database *describe_database(struct server *server, const char *name)
{
    struct database *database = test_memory(sizeof *database);

    database->server = server;
    database->name = name;
    database->dsn = database_dsn(database, AS_OPERATOR);
    return database;
}

static struct database *create(struct server *server, const char *template, const char *clause)
{
    static unsigned created;
    struct database *database =
        describe_database(server ? server : server_shared(), text_of("test_%u", ++created));
    const bool shared = database->server->shared;
    PGconn *connection = shared ? server_shared_session() : server_connect(server);

    run_sql(connection,
            "CREATE DATABASE %s OWNER " OPERATOR_USER " TEMPLATE %s STRATEGY file_copy %s",
            database->name, template, clause);
    if (shared)
        return test_defer(drop_database, database);
    test_release(connection);
    return database;
}

struct database *database_new_with(struct server *server, const char *clause)
{
    return create(server, "template0", clause);
}

struct database *database_new_from(const char *template)
{
    return create(NULL, template, "");
}

struct database *database_new(struct server *server)
{
    return database_new_with(server, "");
}

struct database *database_on(const struct database *database, struct server *standby)
{
    return describe_database(standby, database->name);
}

const char *database_dsn(const struct database *database, enum login login)
{
    return server_dsn(database->server, database->name, logins[login].user, logins[login].password);
}

PGconn *database_connect(const struct database *database, enum login login)
{
    return connect_to(database_dsn(database, login));
}

static PGconn *lasting_session(struct database *database, enum login login)
{
    if (database->sessions[login].server_starts != database->server->starts ||
        PQstatus(database->sessions[login].connection) != CONNECTION_OK) {
        database->sessions[login].connection = database_connect(database, login);
        database->sessions[login].server_starts = database->server->starts;
    }
    return database->sessions[login].connection;
}

PGconn *as_operator(struct database *database)
{
    return lasting_session(database, AS_OPERATOR);
}

PGconn *as_application(struct database *database)
{
    return lasting_session(database, AS_APPLICATION);
}

PGconn *as_superuser(struct database *database)
{
    return lasting_session(database, AS_SUPERUSER);
}

void database_define(struct database *database, const char *sql)
{
    run_sql(as_operator(database), "%s", sql);
    run_listed(as_operator(database), list_grants);
}

void database_restore(const struct database *database, enum login login, const char *script)
{
    struct launch launch = {
        .arguments = LIST(text_of("%s/psql", database->server->bin), "--no-psqlrc", "--quiet",
                          "--set=ON_ERROR_STOP=1", "--dbname", database_dsn(database, login)),
        .input = script,
    };

    process_expect(process_start(launch), 0);
}

/* Recent versions of pg_dump fence the script with a random key. */
static void remove_line(char *script, const char *start)
{
    char *line = strstr(script, start);

    if (line) {
        const char *rest = strchrnul(line + 1, '\n');
        memmove(line, rest, strlen(rest) + 1);
    }
}

const char *database_dump(const struct database *database)
{
    const char *pg_dump = text_of("%s/pg_dump", database->server->bin);
    char *script = text_of("%s", run_program(pg_dump, database_dsn(database, AS_SUPERUSER))->out);

    remove_line(script, "\n\\restrict ");
    remove_line(script, "\n\\unrestrict ");
    return script;
}
