/* Runs statements through shardctl, the library and the gateway, and straight on a shard. */
#include "tests/integration/differential/routes.h"

#include <string.h>

#include "migrations/meaning/judge.h"

static void take_process(struct answer *answer, struct process *process)
{
    if (process_wait(process)->status == 0)
        answer_add_json(answer, process_json(process));
    else
        answer->error = text_of("%s%s", process_expect(process, 1)->err, process->out);
}

static void run_all(const struct target *target, const struct statement *statement,
                    struct answer *answer)
{
    take_process(answer, shardctl_start(target->bed, "--json", "sql", "--all", statement->sql));
}

static void run_by_key(const struct target *target, const struct statement *statement,
                       struct answer *answer)
{
    take_process(answer, shardctl_start(target->bed, "--json", "sql", "--table", "orders", "--key",
                                        text_of("%d", statement->key), statement->sql));
}

static void run_on_reference(const struct target *target, const struct statement *statement,
                             struct answer *answer)
{
    take_process(answer,
                 shardctl_start(target->bed, "--json", "sql", "--reference", statement->sql));
}

static void run_ddl(const struct target *target, const struct statement *statement,
                    struct answer *answer)
{
    take_process(answer, shardctl_start(target->bed, "--json", "ddl", statement->sql));
}

/* The file has the rows of the INSERT's VALUES. */
static void run_load(const struct target *target, const struct statement *statement,
                     struct answer *answer)
{
    const char *rows = query_text(as_operator(testbed_shard(target->bed, "a")), "%s",
                                  strstr(statement->sql, "VALUES"));
    const struct launch launch = {LIST("--json", "load", "tickets", "-"),
                                  .input = text_of("k|id\n%s\n", rows)};

    take_process(answer, shardctl_launch(target->bed, launch));
}

/* Frees both. */
static void take(struct answer *answer, PGresult *result, shardring_error *error)
{
    if (result)
        answer_add_result(answer, result);
    if (error)
        answer->error =
            text_of("%s\n%s", shardring_error_message(error), shardring_error_detail(error));
    PQclear(result);
    shardring_error_free(error);
}

static shardring_statement call_of(const struct statement *statement)
{
    return (shardring_statement){.key = shardring_key_int(statement->key), .sql = statement->sql};
}

static void call(PGresult *function(shardring *, const shardring_statement *, shardring_error **),
                 const struct target *target, const struct statement *statement,
                 struct answer *answer)
{
    const shardring_statement request = call_of(statement);
    shardring_error *error = NULL;
    PGresult *result = function(target->router, &request, &error);

    take(answer, result, error);
}

static void run_keyed(const struct target *target, const struct statement *statement,
                      struct answer *answer)
{
    call(shardring_run, target, statement, answer);
}

static void read_reference(const struct target *target, const struct statement *statement,
                           struct answer *answer)
{
    call(shardring_read_reference, target, statement, answer);
}

static void write_reference(const struct target *target, const struct statement *statement,
                            struct answer *answer)
{
    call(shardring_write_reference, target, statement, answer);
}

static void run_transaction(const struct target *target, const struct statement *statement,
                            struct answer *answer)
{
    shardring_error *error = NULL;
    PGconn *loan = shardring_begin(target->router, shardring_key_int(statement->key), 0, &error);

    if (loan) {
        take(answer, PQexec(loan, statement->sql), NULL);
        if (answer->error)
            shardring_rollback(target->router, loan);
        else
            shardring_commit(target->router, loan, &error);
    }
    take(answer, NULL, error);
}

static void run_batch(const struct target *target, const struct statement *statements,
                      struct answer *answers)
{
    shardring_statement calls[BATCH_SIZE];
    PGresult *results[BATCH_SIZE] = {0};
    shardring_error *errors[BATCH_SIZE] = {0};

    for (int i = 0; i < BATCH_SIZE; i++)
        calls[i] = call_of(&statements[i]);
    shardring_batch(target->router, calls, BATCH_SIZE, results, errors);
    for (int i = 0; i < BATCH_SIZE; i++)
        take(&answers[i], results[i], errors[i]);
}

static bool take_row(void *answer, const char *shard, const PGresult *row)
{
    (void)shard;
    answer_add_result(answer, row);
    return true;
}

static void run_fanout(const struct target *target, const struct statement *statement,
                       struct answer *answer)
{
    const shardring_statement request = call_of(statement);
    shardring_error *error = NULL;

    shardring_fanout(target->router, &request, take_row, answer, &error);
    take(answer, NULL, error);
}

/* What `sql --all` does with a read on a split cluster, without the cost of new sessions. */
static void run_judged(const struct target *target, const struct statement *statement,
                       struct answer *answer)
{
    SCOPED_ARENA arena = {0};
    struct judge judge = {.arena = &arena};
    json_auto_t *facts = json_loads(
        query_text(as_operator(testbed_shard(target->bed, "a")),
                   "SELECT shardring.describe($$%s$$, shardring.roles(), false)", statement->sql),
        0, NULL);

    judge_statement(&judge, facts);
    if (judge.doubt)
        answer->error = text_of("%s", judge.doubt);
    else
        (judge.is_whole ? read_reference : run_fanout)(target, statement, answer);
}

/* On the key's shard, as a program that knows nothing of shardring. */
static void run_unrouted(const struct target *target, const struct statement *statement,
                         struct answer *answer)
{
    const char *shard = shardring_locate(target->router, shardring_key_int(statement->key));
    PGconn *session = as_application(testbed_shard(target->bed, shard));

    run_sql(session, "SET shardring.per_shard = off");
    take(answer, PQexec(session, statement->sql), NULL);
}

static void run_on_gateway(const struct target *target, const struct statement *statement,
                           struct answer *answer)
{
    take(answer, PQexec(target->gateway, statement->sql), NULL);
}

const struct route routes[] = {
    {"sql --all, read", "{query}", 5, .run = run_all, .only_reads = true},
    {"sql --all, write", "{backfill}", 8, .run = run_all, .is_change = true},
    {"sql --key", "{keyed}", 2, .run = run_by_key},
    {"sql --reference", "{reference}", 2, .run = run_on_reference},
    {"ddl", "{script}", 3, .run = run_ddl, .is_change = true, .gives_no_rows = true},
    {"load", "{load}", 2, .run = run_load, .is_change = true},
    {"judge, fan-out", "{query}", 25, .run = run_judged, .only_reads = true},
    {"fan-out", "{safe parts}", 8, .run = run_fanout, .only_reads = true},
    {"keyed statement", "{keyed}", 20, .run = run_keyed},
    {"transaction", "{safe keyed}; {keyed}", 8, .run = run_transaction},
    {"batch", "{keyed}", 4, .run = run_batch, .is_batch = true},
    {"reference read", "{reference read}", 6, .run = read_reference, .only_reads = true},
    {"reference write", "{reference write}", 5, .run = write_reference},
    {"unrouted", "{unrouted}", 10, .run = run_unrouted},
    /* The gateway has no partitions by name. */
    {"gateway", "{query}", 5, .run = run_on_gateway, .only_reads = true,
     .only_refusal = "relation \"early\" does not exist"},
};
