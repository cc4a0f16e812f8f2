/* Sets up a held split, and looks at its two shards directly. */
#include "tests/support/stages/timing_stage.h"

#include <string.h>

/* The copy's first chunk has 32 blocks, and its second at most 128. */
enum { IN_SECOND_CHUNK = 33 };

const char plain_notes[] =
    "CREATE TABLE notes (id int PRIMARY KEY, owner int NOT NULL, rank int UNIQUE,"
    "                    body text DEFAULT 'old', filler char(500) DEFAULT '')"
    "  WITH (fillfactor = 10);"
    "INSERT INTO notes SELECT n, n, n FROM generate_series(1, 200) AS n;";

struct split split_begin(struct testbed *bed, const char *schema, const char *step)
{
    struct split split = {.bed = bed ? bed : testbed_new()};

    split.a = testbed_shard(split.bed, "a");
    split.b = testbed_shard(split.bed, "b");
    testbed_found(split.bed, schema);
    if (strstr(schema, "TABLE replies"))
        shardctl_ok(split.bed, "table", "add", "notes", "replies", "--key", "owner", "--accept",
                    "unique,foreign-key");
    else
        shardctl_ok(split.bed, "table", "add", "notes", "--key", "owner", "--accept",
                    "unique,foreign-key");
    split.mover = mover_add(split.bed, "b", step);
    split.moves = text_of("shardring.token(owner::int8) <@ '%s'::int8multirange",
                          query_text(as_superuser(split.a),
                                     "SELECT plan #>> '{moves,0,tokens}' FROM shardring.journal"
                                     " WHERE plan IS NOT NULL"));
    return split;
}

static int next_key(const struct split *split, int after, bool moving)
{
    return (int)query_integer(as_superuser(split->a),
                              "SELECT min(owner) FROM generate_series(%d, %d) AS owner WHERE %s %s",
                              after + 1, NOTES, moving ? "" : "NOT", split->moves);
}

int moving_key(const struct split *split, int after)
{
    return next_key(split, after, true);
}

int staying_key(const struct split *split, int after)
{
    return next_key(split, after, false);
}

const char *moving_notes(const struct split *split, struct database *shard)
{
    return query_text(as_superuser(shard),
                      "SELECT count(*), md5(string_agg(notes::text, ',' ORDER BY id))"
                      "  FROM notes WHERE %s",
                      split->moves);
}

int64_t count_moving_notes(const struct split *split, struct database *shard)
{
    return query_integer(as_superuser(shard), "SELECT count(*) FROM notes WHERE %s", split->moves);
}

const char *body_on(struct database *shard, int owner)
{
    return query_text(as_superuser(shard), "SELECT body FROM notes WHERE owner = %d", owner);
}

bool is_cut_over(const struct split *split)
{
    return query_bool(as_superuser(split->a),
                      "SELECT count(DISTINCT shard) = 2 FROM shardring.ring");
}

void await_standstill(const struct split *split, const char *someone)
{
    struct mover *mover = split->mover;
    const char *last_hold = text_of("held by order %d\n", mover->orders - 1);

    for (int64_t deadline = test_deadline(); !mover_is_held(mover); test_wait(deadline, someone)) {
        char *said = file_read(mover->process->err_path, NULL);
        const char *since = strstr(said, last_hold);
        const char *waiting = since ? strstr(since, "waiting for") : NULL;

        if (waiting && strstr(waiting, someone))
            return;
        if (!process_running(mover->process))
            test_fail("the mover has ended:\n%s", mover->process->err);
        test_release(said);
    }
}

void assert_moved(const struct split *split, const char *notes)
{
    assert_string_equal(moving_notes(split, split->b), notes);
    assert_true(count_moving_notes(split, split->b) > 0);
    assert_int_equal(count_moving_notes(split, split->a), 0);
    assert_at_rest(split->bed);
}

/* The mover's own row then waits to learn whether it is a duplicate. */
PGconn *stall_copy(const struct split *split)
{
    PGconn *session = database_connect(split->b, AS_SUPERUSER);
    const int key = moving_key(split, IN_SECOND_CHUNK);

    run_sql(session, "BEGIN; " PAST_THE_GUARD "INSERT INTO notes VALUES (%d, %d)", key, key);
    return session;
}

void await_stalled_copy(const struct split *split)
{
    await_true(as_superuser(split->b),
               "SELECT count(*) > 0 FROM pg_stat_activity"
               " WHERE datname = current_database() AND wait_event = 'transactionid'");
}

const char create_gate[] =
    "CREATE FUNCTION public.gate() RETURNS trigger LANGUAGE plpgsql SET lock_timeout = 0 AS"
    "    $$ BEGIN PERFORM pg_advisory_xact_lock_shared(7); RETURN NULL; END $$";

void await_gate(struct database *shard)
{
    await_true(as_superuser(shard),
               "SELECT count(*) > 0 FROM pg_stat_activity"
               " WHERE datname = current_database() AND wait_event = 'advisory'");
}
