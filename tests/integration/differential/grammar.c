/*
 * The grammar of the differential test.
 *
 * In a pattern, {name} stands for one of that rule's choices. A choice that starts with ? may be
 * refused, one with ! must be, and a statement that has neither must be answered. {safe name}
 * leaves out both kinds, at any depth. A rule's first choice has no mark, and leads to an end.
 *
 * Every query has the columns k, n and s, so any fits into any other. Without a mark, k is a key
 * and is never NULL. No result depends on chance, or on the order in which rows are stored.
 *
 * A shard cannot tell that a statement has missed rows which it does not have. So keyed calls read
 * only their own key, and unrouted sessions do not read. A keyed UPDATE or DELETE of another
 * shard's key always writes a row of a neighbour too, which the shard can see. INSERTs name any
 * key. But in mid-move a shard would skip another's row if it had a stale copy, so those INSERTs
 * skip only customers, which are never deleted.
 */
#include "tests/integration/differential/grammar.h"

#include <stdlib.h>
#include <string.h>

#include "tests/support/process.h"

enum { DEEPEST = 7, MOST_MARKS = 2 };

/* Every key keeps its row in customers. In products and users, k is not the shard key. */
const char *grammar_schema(unsigned seed)
{
    return text_of(
        "CREATE TABLE products (k int PRIMARY KEY, n int, s text);"
        "CREATE TABLE customers (k bigint PRIMARY KEY, n int, s text);"
        "CREATE TABLE orders (k int, n int, s text, id int REFERENCES products,"
        "                     PRIMARY KEY (k, id));"
        "CREATE TABLE events (k smallint NOT NULL, n int, s text) PARTITION BY LIST (s);"
        "CREATE TABLE early PARTITION OF events FOR VALUES IN ('a', 'b', 'c');"
        "CREATE TABLE late PARTITION OF events DEFAULT;"
        "CREATE TABLE users (k int, n int, s text PRIMARY KEY);"
        "CREATE TABLE tickets (k int NOT NULL, id bigserial PRIMARY KEY);"
        "CREATE VIEW big AS SELECT k, n, s FROM orders WHERE n > 3;"
        "CREATE VIEW totals AS SELECT c.*, sum(b.n) FROM customers c JOIN big b USING (k)"
        "                       GROUP BY c.k;"
        "CREATE VIEW leaders AS SELECT k, n, s FROM big ORDER BY 2 DESC, 1, 3 LIMIT 5;"
        "CREATE FUNCTION price(int) RETURNS int STABLE RETURN (SELECT n FROM products WHERE k = "
        "$1);"
        "CREATE FUNCTION buyers(int) RETURNS int STABLE"
        "    RETURN (SELECT count(*) FROM orders WHERE n >= $1);"

        "SELECT setseed(%u / 2 ^ 32);"
        "CREATE TEMP VIEW drawn AS"
        "    SELECT k, nullif(floor(random() * 13), 0) AS n,"
        "           nullif(chr(97 + floor(random() * 7)::int), 'g') AS s, id"
        "      FROM generate_series(1, %d) k, generate_series(1, 3) id;"
        "INSERT INTO products SELECT k, n, s FROM drawn WHERE id = 1 AND k < 9;"
        "INSERT INTO customers SELECT k, n, s FROM drawn WHERE id = 1;"
        "INSERT INTO orders SELECT * FROM drawn WHERE random() < 0.55;"
        "INSERT INTO events SELECT k, n, s FROM drawn WHERE random() < 0.4;"
        "INSERT INTO users SELECT k, n, chr(96 + k) FROM drawn WHERE id = 1;"
        "INSERT INTO tickets (k) SELECT k FROM drawn WHERE id = 1 AND k < 6;"
        "DROP VIEW drawn",
        seed, KEYS);
}

/* clang-format off */
#define RULE(name, ...) {name, LIST(__VA_ARGS__)}
/* clang-format on */

static const struct rule {
    const char *name;
    const char *const *choices;
} rules[] = {
    /* Parts of queries. The query's own rows are a, those joined to them b, and a subquery's c. */
    RULE("table", "orders", "customers", "public.orders", "events", "early", "big", "totals",
         "(SELECT * FROM orders WHERE shardring.owns(k) AND n < 6 OR n > 8)", "?products", "?users",
         "?leaders"),
    RULE("rows", "{table}", "{table}", "({select})", "({select})", "({select})"),
    RULE("whole", "products", "(SELECT k, n, s FROM {whole} x ORDER BY 2, 1, 3 LIMIT 5)",
         "(SELECT n AS k, count(*)::int AS n, min(s) AS s FROM {whole} x GROUP BY 1)",
         "(SELECT k, (rank() OVER (ORDER BY n))::int AS n, s FROM {whole} x)",
         "(SELECT k, k / 2 AS n, 'a' AS s FROM generate_series(2, 9) k)", "?{rows}"),
    RULE("column", "a.k", "a.k::bigint", "?a.n", "?a.k % 3", "?nullif(a.k, {number})",
         "?coalesce(a.k, 1)"),
    RULE("aggregate", "count(*)::int", "max(c.n)", "sum(c.n)::int", "count(DISTINCT c.s)::int"),
    RULE("join", "JOIN", "LEFT JOIN", "?RIGHT JOIN", "?FULL JOIN"),
    RULE("any join", "JOIN", "LEFT JOIN", "RIGHT JOIN", "FULL JOIN"),
    RULE("on", "b.k = {column}", "a.k = b.k AND a.n <> b.n", "a.k = b.k AND {test}", "?a.k = b.n",
         "?a.s = b.s", "?(a.k = b.k OR a.n = b.n)", "?a.k::text = b.k::text",
         "?a.k IS NOT DISTINCT FROM b.k", "?b.k = {number}"),
    RULE("tie", "c.k = {column}", "a.k = c.k AND c.n >= a.n", "?c.n = a.k", "?c.k <= a.k",
         "?c.k = {number}", "?(c.k = a.k OR c.n IS NULL)", "?NOT c.k = a.k"),
    RULE("not", "", "NOT"),
    RULE("value", "a.n", "price(a.n)", "(SELECT {aggregate} FROM {rows} c WHERE {tie})",
         "(SELECT {aggregate} FROM {whole} c WHERE c.k <= a.n)",
         "(SELECT {aggregate} FROM {rows} c {join} {rows} b ON b.k = c.k WHERE {tie})",
         "(SELECT {aggregate} FROM {whole} b LEFT JOIN {rows} c ON {tie} AND c.n = b.k)",
         "({test})::int", "?buyers(a.n)"),
    RULE("test", "a.n IS DISTINCT FROM {number}", "{value} < {number}", "({test} OR a.s IS NULL)",
         "{not} EXISTS (SELECT FROM {rows} c WHERE {tie})",
         "{column} {not} IN (SELECT k FROM {rows} c WHERE n > 4)",
         "({column}, a.s) {not} IN (SELECT k, s FROM {rows} c)",
         "a.n {not} IN (SELECT k FROM {whole} c)", "?a.k {not} IN (SELECT n FROM {rows} c)",
         "?a.k >= ALL (SELECT k FROM {rows} c)"),
    RULE("set", "UNION ALL", "UNION", "INTERSECT", "EXCEPT", "EXCEPT ALL"),
    RULE("one key", "k = {number}", "{number} = k AND n > 2", "?k IN ({number}, {number})",
         "?n = {number}", "?(k = {number} OR n > 6)", "?true"),

    RULE("select", "SELECT k, n, s FROM {table} a",
         "SELECT {column} AS k, {value} AS n, s FROM {rows} a",
         "SELECT k, n, s FROM {rows} a WHERE {test}",
         "SELECT a.k, b.n, a.s FROM {rows} a {join} {rows} b ON {on}",
         "SELECT b.k, a.n, b.s FROM {rows} a RIGHT JOIN {rows} b ON {on}",
         "SELECT k, a.n, b.s FROM {rows} a {any join} {rows} b USING (k)",
         "SELECT a.k, b.n, d.s FROM {rows} a, {rows} b {join} {table} d ON d.k = b.k WHERE {on}",
         "SELECT a.k, d.n, b.s FROM {rows} a {join} ({rows} b {join} {table} d ON d.k = b.k)"
         " ON {on}",
         "SELECT a.k, b.n, b.s FROM {rows} a {join} {whole} b ON b.k = a.n",
         "SELECT b.k, a.n, a.s FROM {whole} a RIGHT JOIN {rows} b ON a.k = b.k",
         "SELECT a.k, b.n, b.s FROM {rows} a LEFT JOIN LATERAL"
         " (SELECT n, s FROM {rows} c WHERE {tie} ORDER BY 1, 2 LIMIT 2) b ON true",
         "SELECT a.k, {aggregate} AS n, max(c.s) AS s FROM {rows} a {join} {table} c ON c.k = a.k"
         " GROUP BY a.k",
         "SELECT {column} AS k, count(*)::int AS n, min(s) AS s FROM {rows} a GROUP BY 1",
         "SELECT DISTINCT {column} AS k, n / 6 AS n, 'a' AS s FROM {rows} a",
         "SELECT * FROM (SELECT DISTINCT ON (1) {column} AS k, n, s FROM {rows} a"
         " ORDER BY 1, 2, 3) x",
         "SELECT k, (rank() OVER (PARTITION BY {column} ORDER BY n))::int AS n, s FROM {rows} a",
         "SELECT k, n, s FROM {rows} a WHERE {one key} ORDER BY 2, 3, 1 LIMIT 3",
         "({select}) {set} ({select})",
         "WITH w AS ({select}) SELECT a.k, b.n, b.s FROM w a {join} w b ON {on}",
         "?SELECT b.k, a.n, a.s FROM {rows} a LEFT JOIN {rows} b ON {on} AND b.n > 6",
         "?SELECT coalesce(b.k, a.k) AS k, a.n, b.s FROM {rows} a {any join} {rows} b ON {on}",
         "?SELECT n AS k, b.k::int AS n, b.s FROM {rows} a {any join} {rows} b USING (n)",
         "?SELECT max(k) AS k, {aggregate} AS n, min(s) AS s FROM {rows} c WHERE {one key}",
         "?SELECT k, {aggregate} AS n, s FROM {rows} c GROUP BY ROLLUP (k, s)",
         "?SELECT k, n, s FROM {rows} a ORDER BY 2, 3, 1",
         "?WITH RECURSIVE r AS (({select}) UNION SELECT r.k, b.n, b.s FROM r JOIN orders b"
         " ON b.k = r.n) TABLE r"),
    RULE("parts", "{select}", "{select}", "{select}",
         "SELECT {column}, count(*) FROM {rows} a GROUP BY 1",
         "SELECT k, n, s FROM {rows} a WHERE {test}",
         "SELECT s, count(*) FROM users a {any join} users b USING (s) GROUP BY s"),
    RULE("query", "{parts}", "{parts}", "{parts}", "{parts}", "{parts}", "{reference read}"),

    /* Writes. Each touches few rows, or keeps their values varied. */
    RULE("text", "'a'", "'b'", "'d'", "'e'", "NULL"),
    RULE("id", "1", "2", "3"),
    RULE("target", "orders", "events"),
    RULE("new", "nullif((coalesce({value}, 0) + {number}) % 13, 0)"),
    RULE("each key",
         "(SELECT k, max(n) % 13 AS n FROM {rows} x WHERE k > 0 AND k < 13 GROUP BY k)"),
    RULE("returning", "", "RETURNING a.k, a.n, a.s"),
    RULE("upsert", "ON CONFLICT (k, id) DO UPDATE SET n = excluded.n", ""),
    RULE("conflict", "ON CONFLICT DO NOTHING", "{upsert}", "{upsert}"),
    RULE("backfill", "UPDATE customers a SET n = {new} WHERE {test} {returning}",
         "UPDATE {target} a SET n = {new} FROM {rows} b WHERE {on} {returning}",
         "UPDATE {target} a SET n = b.n FROM {each key} b WHERE b.k = {column} AND a.s = {text}",
         "DELETE FROM {target} a WHERE a.n = {number} AND {test} {returning}",
         "DELETE FROM {target} a USING {rows} b WHERE {on} AND a.s = {text} {returning}",
         "INSERT INTO orders AS a SELECT {column}, n, 'c', {id} FROM {each key} a {conflict}"
         " {returning}",
         "MERGE INTO orders b USING {each key} a ON b.k = {column} AND b.id = 2"
         " WHEN MATCHED AND b.n < 4 THEN DELETE WHEN MATCHED THEN UPDATE SET n = a.n"
         " WHEN NOT MATCHED THEN INSERT VALUES (a.k, a.n, 'f', 2)",
         "WITH gone AS (DELETE FROM orders a WHERE a.s = {text} AND {test} RETURNING *)"
         " INSERT INTO events AS a SELECT {column}, n, s FROM gone a {returning}",
         "WITH w AS (UPDATE customers a SET n = {new} RETURNING *)"
         " SELECT a.k, b.n FROM w a {join} {rows} b ON {on}",
         "?UPDATE events a SET k = {number} WHERE a.n = {number} {returning}",
         "?INSERT INTO events VALUES ({number}, {number}, {text})", "?{reference write}"),
    RULE("script", "{backfill}", "{backfill}; {backfill}",
         "CREATE TEMP TABLE t AS {select};"
         " UPDATE {target} a SET n = {new} FROM t b WHERE {on}; DROP TABLE t",
         "?DO $$ BEGIN UPDATE customers a SET n = {new}; END $$"),
    RULE("ticket", "({number}, {number})", "({number}, {number}{number})",
         "({number}, {number}0{number})"),
    RULE("load", "INSERT INTO tickets VALUES {ticket}, {ticket}"),

    RULE("insert", "INSERT INTO events AS a VALUES ({key}, {number}, {text}) {returning}",
         "INSERT INTO orders VALUES ({key}, {number}, {text}, {id}) ON CONFLICT DO NOTHING"),
    RULE("foreign insert", "INSERT INTO events VALUES ({key}, 1, 'a'), ({other}, 2, 'e')",
         "INSERT INTO orders VALUES ({other}, {number}, {text}, {id}) {upsert}",
         "INSERT INTO customers VALUES ({other}, {number}, {text}) ON CONFLICT DO NOTHING"),
    RULE("keyed", "SELECT k, n, s FROM {safe rows} a WHERE k = {key} ORDER BY 2, 3",
         "SELECT {aggregate} FROM {safe rows} c WHERE k = {key}", "{insert}", "{insert}",
         "INSERT INTO orders VALUES ({key}, {number}, {text}, {id}) {conflict}",
         "UPDATE customers a SET n = {safe new} WHERE k = {key} {returning}",
         "UPDATE {target} a SET s = {text} WHERE k = {key} AND {safe test} {returning}",
         "DELETE FROM {target} a WHERE k = {key} AND {safe test} {returning}", "!{foreign insert}",
         "!UPDATE customers a SET n = {number} WHERE k IN ({key}, {neighbour}, {other})",
         "!DELETE FROM {target} WHERE k = {neighbour}",
         "!UPDATE events SET k = {other} WHERE k = {key}", "?TRUNCATE events"),
    RULE("unrouted", "{insert}", "?{foreign insert}", "?UPDATE customers a SET n = {new}",
         "?UPDATE {target} SET n = {number} WHERE k = {other}",
         "?DELETE FROM {target} WHERE n = {number}", "?DELETE FROM early WHERE k = {other}",
         "?MERGE INTO orders a USING products b ON a.n = b.k AND b.k = {number}"
         " WHEN MATCHED THEN DELETE"),

    RULE("reference read", "SELECT k, n, s FROM {whole} a ORDER BY 1, 2, 3",
         "SELECT {aggregate} FROM {whole} a {any join} {whole} c ON a.n = c.k",
         "?SELECT k, {value} FROM products a"),
    RULE("reference write", "UPDATE products a SET n = {number} WHERE k = {number} {returning}",
         "UPDATE products a SET n = (SELECT {aggregate} FROM {whole} c WHERE c.k < a.k) % 13",
         "INSERT INTO products VALUES ({number}, {number}, {text}) ON CONFLICT DO NOTHING",
         "DELETE FROM products a WHERE k = {number} {returning}",
         "?UPDATE products a SET n = {new} WHERE {test}", "?{insert}",
         "?DELETE FROM {target} WHERE n = {number}"),
    RULE("reference", "{reference read}", "{reference write}"),
};

struct generator {
    unsigned *random;
    struct statement *statement;
    int marks; /* how many more marked choices it may take */
};

int grammar_draw(unsigned *random, int count)
{
    return (rand_r(random) >> 4) % count;
}

static const char *const *choices_of(const char *name)
{
    for (size_t i = 0; i < sizeof rules / sizeof *rules; i++)
        if (strcmp(rules[i].name, name) == 0)
            return rules[i].choices;
    test_fail("the grammar has no rule \"%s\"", name);
}

static const char *choose(struct generator *generator, const char *const *choices, bool is_safe)
{
    int count = 1;

    while (choices[count])
        count++;
    for (;;) {
        const char *choice = choices[grammar_draw(generator->random, count)];
        const enum duty duty = *choice == '!' ? DUTY_REFUSE : DUTY_NONE;

        if (*choice != '?' && *choice != '!')
            return choice;
        if (!is_safe && generator->marks > 0) {
            generator->marks--;
            if (generator->statement->duty < duty)
                generator->statement->duty = duty;
            return choice + 1;
        }
    }
}

/* The number that the name stands for, or 0. */
static int number_for(struct generator *generator, const char *name)
{
    const struct statement *statement = generator->statement;

    if (strcmp(name, "key") == 0)
        return statement->key;
    if (strcmp(name, "neighbour") == 0)
        return statement->neighbour;
    if (strcmp(name, "other") == 0)
        return 1 + (statement->key + grammar_draw(generator->random, KEYS - 1)) % KEYS;
    return strcmp(name, "number") == 0 ? 1 + grammar_draw(generator->random, KEYS) : 0;
}

static const char *expand(struct generator *generator, const char *pattern, int depth,
                          bool is_safe);

static const char *expand_name(struct generator *generator, const char *name, int depth,
                               bool is_safe)
{
    if (strncmp(name, "safe ", 5) == 0)
        return expand_name(generator, name + 5, depth, true);

    const int number = number_for(generator, name);
    if (number)
        return text_of("%d", number);

    const char *const *choices = choices_of(name);
    const char *choice = depth < DEEPEST ? choose(generator, choices, is_safe) : choices[0];
    return expand(generator, choice, depth + 1, is_safe);
}

static const char *expand(struct generator *generator, const char *pattern, int depth, bool is_safe)
{
    const char *open = strchr(pattern, '{');

    if (!open)
        return pattern;

    const char *close = strchr(open, '}'),
               *name = text_of("%.*s", (int)(close - open - 1), open + 1);
    const char *part = expand_name(generator, name, depth, is_safe);
    return text_of("%.*s%s%s", (int)(open - pattern), pattern, part,
                   expand(generator, close + 1, depth, is_safe));
}

void grammar_generate(unsigned *random, const char *pattern, struct statement *statement)
{
    struct generator generator = {random, statement, grammar_draw(random, MOST_MARKS + 1)};

    statement->duty = DUTY_ANSWER;
    statement->sql = expand(&generator, pattern, 0, false);
}
