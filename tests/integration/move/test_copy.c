/* The copy, the checksum and the purge of many partitions: what they send, and what errors name. */
#include <string.h>

#include "tests/support/stages/timing_stage.h"

enum { PARTITIONS = 100 };

static const char notes_and_replies[] =
    "CREATE TABLE notes (id int PRIMARY KEY, owner int NOT NULL, raw bytea, label name);"
    "CREATE TABLE replies (id int, owner int NOT NULL);"
    "INSERT INTO notes SELECT n, n, 'raw' FROM generate_series(1, 200) AS n;"
    "INSERT INTO replies SELECT n, n FROM generate_series(1, 200) AS n;";

/* The messages in a server's log that name a table of the user's, and the COPYs that it waited in.
 */
static int count_waits(const char *log)
{
    int count = 0;

    for (const char *line = log; (line = strstr(line, "statement: ")); line++) {
        const char *text = text_of("%.*s", (int)strcspn(line, "\n"), line);

        count += strstr(text, "public.notes") != NULL;
        for (; (text = strstr(text, "FROM STDIN")); text++)
            count++;
    }
    return count;
}

static void partitions_share_their_round_trips(void **state)
{
    (void)state;
    const struct split split = split_begin(
        NULL,
        text_of("CREATE TABLE notes (id int, owner int NOT NULL) PARTITION BY LIST ((id %% %d));"
                "DO $$ BEGIN FOR n IN 0..%d LOOP EXECUTE format("
                "  'CREATE TABLE notes_%%s PARTITION OF notes FOR VALUES IN (%%1$s)', n);"
                "END LOOP; END $$;"
                "INSERT INTO notes SELECT n, n FROM generate_series(1, 1000) AS n;",
                PARTITIONS, PARTITIONS - 1),
        "copy");
    const char *notes = moving_notes(&split, split.a);

    mover_kill(split.mover);
    run_sql(as_superuser(split.a), "ALTER DATABASE %s SET log_statement = 'all'", split.a->name);
    run_sql(as_superuser(split.b), "ALTER DATABASE %s SET log_statement = 'all'", split.b->name);
    shardctl_ok(split.bed, "resume");
    assert_in_range(count_waits(server_log(split.a->server)), 1, PARTITIONS);
    assert_moved(&split, notes);
}

static void refuse(struct database *shard, const char *event)
{
    run_sql(as_superuser(shard),
            "CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS"
            "    $$ BEGIN RAISE 'not today'; END $$;"
            "CREATE TRIGGER refuse BEFORE %s ON replies FOR EACH ROW EXECUTE FUNCTION refuse();"
            "ALTER TABLE replies ENABLE ALWAYS TRIGGER refuse",
            event);
}

static void servers_errors_name_their_table(void **state)
{
    (void)state;
    const struct split split = split_begin(NULL, notes_and_replies, "copy");
    const char *notes = moving_notes(&split, split.a);

    refuse(split.b, "INSERT");
    assert_contains(mover_fails(split.mover), "cannot copy public.replies: shard \"b\": not today");
    run_sql(as_superuser(split.b), "DROP FUNCTION refuse CASCADE");

    struct mover *mover = mover_start(split.bed, LIST("resume"), "verify");
    run_sql(as_superuser(split.a), "REVOKE SELECT ON replies FROM " OPERATOR_USER);
    assert_contains(mover_fails(mover), "cannot checksum public.replies: shard \"a\"");
    run_sql(as_superuser(split.a), "GRANT SELECT ON replies TO " OPERATOR_USER);

    mover = mover_start(split.bed, LIST("resume"), "purge");
    refuse(split.a, "DELETE");
    assert_contains(mover_fails(mover),
                    "cannot delete from public.replies: shard \"a\": not today");
    run_sql(as_superuser(split.a), "DROP FUNCTION refuse CASCADE");

    shardctl_ok(split.bed, "resume");
    assert_moved(&split, notes);
}

static void checksum_sees_a_changed_bytea_and_a_null_that_became_empty(void **state)
{
    (void)state;
    static const char *const damages[] = {"raw = 'rAw'", "label = ''"};
    struct split split = split_begin(NULL, notes_and_replies, "verify");
    const char *notes = moving_notes(&split, split.a);

    for (size_t i = 0; i < 2; i++) {
        if (i > 0) {
            mover_kill(split.mover);
            split.mover = mover_start(split.bed, LIST("resume"), "verify");
        }
        run_sql(as_superuser(split.b),
                "BEGIN; " PAST_THE_GUARD "UPDATE notes SET %s WHERE id = %d; COMMIT", damages[i],
                moving_key(&split, 0));
        mover_run_to(split.mover, "arm");
        assert_string_equal(moving_notes(&split, split.b), notes);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(partitions_share_their_round_trips),
        TEST(servers_errors_name_their_table),
        TEST(checksum_sees_a_changed_bytea_and_a_null_that_became_empty),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
