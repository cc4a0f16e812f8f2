/* What another role has put on the database's search path never runs in place of pg_catalog's. */
#include <string.h>

#include "tests/support/cluster/testbed.h"

/*
 * Doubles of pg_catalog's functions, operators and types, and closer matches for some that are
 * polymorphic. Each raises an error that names it.
 */
static const char doubles[] =
    "SET search_path = pg_catalog;"
    "DO $do$ DECLARE"
    "    body text := 'LANGUAGE plpgsql IMMUTABLE AS $$BEGIN RAISE ''%%'', ''public.%s ran''; "
    "END$$';"
    "    f record;"
    " BEGIN"
    "    FOR f IN SELECT proname AS name, oidvectortypes(proargtypes) AS takes,"
    "                    format_type(prorettype, NULL) AS gives FROM pg_proc"
    "              WHERE pronamespace = 'pg_catalog'::regnamespace AND proname ~ '^(set_config|"
    "current_|pg_(backend|is_in|advisory|get_|has_|my_|table_is|current|describe|partition|"
    "stat_get_xact|xact|export|typeof)|has_table|to_reg|to_json|jsonb?_(each|array|build|object)|"
    "hash(int|text)|uuid_hash|format|count$|sum$|max$|min$|string_agg|array_(agg|to|pos)|bool_|"
    "unnest|lower|lpad|replace|regexp_|strpos|substr|concat|quote_|isempty|nextval|cardinality|"
    "parse_ident|now$)'"
    "             UNION VALUES ('format', 'text, name, name', 'text'), ('format', 'text, int8', "
    "'text'),"
    "                 ('num_nulls', 'text', 'int'), ('hash_record_extended', 'record, int', "
    "'int8'),"
    "                 ('isempty', 'int8multirange', 'bool'), ('unnest', 'text[]', 'text') LOOP"
    "        CONTINUE WHEN f.takes || f.gives ~ '\"any\"|internal|cstring';"
    "        EXECUTE format('CREATE OR REPLACE FUNCTION public.%I(%s) RETURNS %s ' || body, "
    "f.name, f.takes,"
    "                       f.gives, f.name);"
    "    END LOOP;"
    "    FOR f IN SELECT oprname AS name, oprleft::regtype AS l, oprright::regtype AS r,"
    "                    oprresult::regtype AS gives FROM pg_operator"
    "              WHERE ARRAY[oprleft, oprright]::regtype[] <@ "
    "'{bool,int2,int4,int8,oid,text,name,"
    "\"\\\"char\\\"\",jsonb,xid8,uuid}'"
    "             UNION VALUES ('<@', 'int8'::regtype, 'int8multirange'::regtype, 'bool'::regtype),"
    "                          ('=', 'oid', 'regclass', 'bool') LOOP"
    "        EXECUTE format('CREATE FUNCTION public.%I(%s, %s) RETURNS %s ' || body, f.name, f.l,"
    "                       f.r, f.gives, f.name);"
    "        EXECUTE format('CREATE OPERATOR public.%s (FUNCTION = public.%1$I, LEFTARG = %s,"
    " RIGHTARG = %s)', f.name, f.l, f.r);"
    "    END LOOP;"
    "    FOR f IN SELECT unnest('{text,name,int4,int8,bool,oid,regclass,jsonb,xid8,"
    "int8multirange}'::text[]) AS name LOOP"
    "        EXECUTE format('CREATE FUNCTION public.is_%s() RETURNS bool ' || body, f.name, "
    "f.name);"
    "        EXECUTE format('CREATE DOMAIN public.%I AS pg_catalog.%1$I CHECK (public.is_%1$s())',"
    "                       f.name);"
    "    END LOOP;"
    "END $do$";

/* The index's function needs the database's path. */
static const char schema[] =
    "CREATE FUNCTION inner_fold(v text) RETURNS text IMMUTABLE RETURN lower(v);"
    "CREATE FUNCTION fold(v text) RETURNS text IMMUTABLE LANGUAGE plpgsql"
    "    AS 'BEGIN RETURN inner_fold(v); END';"
    "CREATE TABLE plans (id int PRIMARY KEY, code text UNIQUE);"
    "CREATE TABLE users (k serial PRIMARY KEY, email text, plan int REFERENCES plans);"
    "CREATE UNIQUE INDEX ON users (fold(lower(email)));"
    "INSERT INTO plans VALUES (1, 'one'), (2, 'two');"
    "INSERT INTO users (k, email, plan) SELECT i, i, 1 FROM generate_series(3, 40) i";

static void commands_run_no_double(void **state)
{
    (void)state;
    struct testbed *bed = testbed_new(), *host = testbed_new();
    struct database *a = testbed_shard(bed, "a"), *b = testbed_shard(bed, "b");
    const char *csv = text_of("%s/rows.csv", bed->directory);

    database_define(a, schema);
    if (PQserverVersion(as_operator(a)) >= 170000) /* whose ANALYZE ignores the path */
        run_sql(as_operator(a), "ALTER FUNCTION fold SET search_path = pg_catalog, public");
    run_sql(database_connect(a, AS_OPERATOR), "%s", doubles);
    run_sql(as_operator(a), "ALTER DATABASE %s SET search_path = public, pg_catalog", a->name);
    run_sql(as_operator(b), "ALTER DATABASE %s SET search_path = public, pg_catalog", b->name);
    assert_contains(expect_sqlstate(database_connect(a, AS_OPERATOR), "P0001", "SELECT 1 = 1"),
                    "public.= ran");

    const size_t logged = strlen(server_log(a->server));
    shardctl_ok(bed, "init");
    testbed_add(bed, "a");
    shardctl_ok(bed, "table", "add", "plans", "--reference");
    shardctl_ok(bed, "table", "add", "users", "--key", "k");
    shardctl_ok(bed, "add", "b", b->dsn, "--accept", "unique");
    shardctl_ok(host, "join", testbed_dsn(bed, "b"));
    shardctl_ok(bed, "ddl", "ALTER TABLE users ALTER k TYPE bigint, ADD n serial");
    shardctl_ok(bed, "ddl", "CREATE INDEX CONCURRENTLY ON users (plan)");

    int64_t id;
    shardring_error *error = NULL;
    if (!shardring_next_id(testbed_router(bed, NULL), "users", &id, &error))
        test_fail("%s", shardring_error_message(error));

    file_write(csv, "k,email\n1,same\n");
    shardctl_ok(bed, "load", "users", csv);
    file_write(csv, "id,code\n3,three\n");
    shardctl_ok(bed, "load", "plans", csv);
    shardctl_ok(bed, "sql", "--key", "2", "INSERT INTO users (k, email) VALUES (2, 'SAME')");
    shardctl_ok(bed, "sql", "--reference", "UPDATE plans SET code = NULL");
    shardctl_ok(bed, "sql", "--all", "UPDATE users SET plan = 2");
    assert_contains(shardctl_fails(bed, "remove", "b", "--yes")->err, "is on two shards");
    shardctl_ok(bed, "sql", "--all", "UPDATE users SET email = NULL");

    shardctl_ok(bed, "weight", "b", "2", "--keep-source", "--yes");
    shardctl_ok(bed, "sql", "--all", "SELECT k FROM users");
    shardctl_ok(bed, "sql", "--all", "ANALYZE users");
    shardctl_ok(bed, "status");
    shardctl_ok(bed, "resume");
    shardctl_ok(bed, "verify");
    shardctl_ok(bed, "remove", "b", "--yes");

    /* A command may have gone on after an error. */
    assert_lacks(server_log(a->server) + logged, " ran\n");
}

int main(void)
{
    const struct CMUnitTest tests[] = {TEST(commands_run_no_double)};

    return cmocka_run_group_tests(tests, NULL, NULL);
}
