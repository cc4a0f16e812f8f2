/* Runs a change in a second copy of the test program, which takes its orders from a file. */
#include "tests/support/cluster/mover.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "migrations/change/engine.h"
#include "migrations/change/lost_shard.h"

#define MOVER_FLAG "--be-the-mover"

enum { MAX_DESCRIPTORS = 256, MAX_WORDS = 16, POLL_MICROSECONDS = 1000 };

/* The child's side. An order is a number and the step to stop before. */

static long read_order(const char *path, char step[static 32])
{
    FILE *file = fopen(path, "r");
    char number[16];

    if (!file || fscanf(file, "%15s %31s", number, step) != 2)
        _exit(EXIT_FAILURE);
    fclose(file);
    return strtol(number, NULL, 10);
}

static void observe(void *order_path, const struct event *event)
{
    char step[32];

    if (event->kind == EVENT_NOTICE)
        fprintf(stderr, "%s\n", event->text);
    if (event->kind != EVENT_STEP)
        return;
    fprintf(stderr, "step %s\n", event->step);

    const long order = read_order(order_path, step);
    if (strcmp(step, event->step) != 0)
        return;
    fprintf(stderr, "held by order %ld\n", order);
    while (read_order(order_path, step) == order)
        usleep(POLL_MICROSECONDS);
}

static void break_connections(int signal_number)
{
    static const char done[] = "cut off\n";

    (void)signal_number;
    for (int descriptor = 0; descriptor < MAX_DESCRIPTORS; descriptor++)
        shutdown(descriptor, SHUT_RDWR);
    (void)!write(STDERR_FILENO, done, sizeof done - 1);
}

static bool has_no_problem(const struct findings *findings, shardring_error **error)
{
    for (size_t i = 0; i < findings->count; i++) {
        const struct finding *found = &findings->items[i];

        if (found->severity == SEVERITY_PROBLEM)
            return fail(error, SHARDRING_MISUSE, "the preflight refuses it: %s\n%s", found->message,
                        found->detail ? found->detail : "");
    }
    return true;
}

/* Adds the shard, or with no `dsn` removes it. */
static bool reshape(struct cluster *cluster, const char *shard, const char *dsn,
                    shardring_error **error)
{
    struct proposal *proposal = proposal_begin(cluster, (struct proposal_options){0}, error);
    struct change *change = NULL;

    return proposal &&
           (dsn ? proposal_add(proposal, shard, dsn, 1, error)
                : proposal_remove(proposal, shard, error)) &&
           proposal_place(proposal, NULL, error) && proposal_examine(proposal, error) &&
           has_no_problem(&proposal->findings, error) &&
           engine_start(proposal, dsn ? "add" : "remove", false, &change, error);
}

static bool obey(char *catalog, char *order_path, char **command, shardring_error **error)
{
    const bool adding = strcmp(*command, "add") == 0, losing = strcmp(*command, "lose") == 0,
               removing = strcmp(*command, "remove") == 0;
    struct config *config = config_load(NULL, error);
    struct change *change = NULL;
    const char *accept = NULL;

    for (char **setting = command + (adding ? 3 : 1 + (losing || removing)); *setting; setting += 2)
        if (strcmp(setting[0], "accept") == 0)
            accept = setting[1];
        else if (!config || !config_set(config, "move", setting[0], setting[1], error))
            return false;

    const struct observer observer = {observe, order_path, NULL};
    struct cluster *cluster =
        config ? cluster_open(catalog, config, ACCESS_OPERATE, observer, error) : NULL;
    if (!cluster)
        return false;
    cluster->accept = accept;
    if (adding || removing)
        return reshape(cluster, command[1], adding ? command[2] : NULL, error);
    if (losing)
        return lost_shard_propose(cluster, LIST(command[1]), 1, &change, error) &&
               lost_shard_finish(cluster, change, error);
    return engine_resume(cluster,
                         (struct resume_options){.abort = strcmp(*command, "abort") == 0,
                                                 .jobs = true,
                                                 .max_rate = true,
                                                 .max_pause = true},
                         &change, error);
}

/* Takes the place of main. A mere fork would inherit the locks of the test's writer threads. */
__attribute__((constructor)) static void be_the_mover(int count, char **words)
{
    shardring_error *error = NULL;

    if (count < 5 || strcmp(words[1], MOVER_FLAG) != 0)
        return;
    signal(SIGPIPE, SIG_IGN);
    signal(SIGUSR1, break_connections);
    if (obey(words[2], words[3], words + 4, &error))
        _exit(EXIT_SUCCESS);
    fprintf(stderr, "%s\n%s\n%s\n", shardring_error_message(error), shardring_error_detail(error),
            shardring_error_hint(error));
    _exit(EXIT_FAILURE);
}

/* The test's side. */

void mover_release(struct mover *mover, const char *step)
{
    const char *draft = text_of("%s.new", mover->order_path);

    file_write(draft, text_of("%d %s\n", ++mover->orders, step ? step : "-"));
    assert_int_equal(rename(draft, mover->order_path), 0);
}

struct mover *mover_start(struct testbed *bed, const char *const *command, const char *step)
{
    struct mover *mover = test_memory(sizeof *mover);

    mover->order_path = text_of("%s/order", scratch_directory());
    mover_release(mover, step);

    const char *words[MAX_WORDS] = {"/proc/self/exe", MOVER_FLAG, bed->catalog, mover->order_path};
    for (size_t count = 4; *command; count++) {
        assert_true(count + 1 < MAX_WORDS);
        words[count] = *command++;
    }
    mover->process = process_start((struct launch){.arguments = words});
    mover_await(mover);
    return mover;
}

struct mover *mover_add(struct testbed *bed, const char *shard, const char *step)
{
    return mover_start(bed, LIST("add", shard, testbed_dsn(bed, shard)), step);
}

static bool has_said(const struct mover *mover, const char *text)
{
    char *said = file_read(mover->process->err_path, NULL);
    const bool found = strstr(said, text) != NULL;

    test_release(said);
    return found;
}

static const char *hold_message(const struct mover *mover)
{
    return text_of("held by order %d\n", mover->orders);
}

bool mover_is_held(struct mover *mover)
{
    return has_said(mover, hold_message(mover));
}

void mover_await(struct mover *mover)
{
    process_await(mover->process, hold_message(mover));
}

void mover_run_to(struct mover *mover, const char *step)
{
    mover_release(mover, step);
    mover_await(mover);
}

void mover_await_notice(struct mover *mover, const char *text)
{
    for (int64_t deadline = test_deadline();
         process_running(mover->process) && !mover_is_held(mover) && !has_said(mover, text);)
        test_wait(deadline, text);
    assert_contains(file_read(mover->process->err_path, NULL), text);
}

const char *mover_finish(struct mover *mover)
{
    mover_release(mover, NULL);
    return process_expect(mover->process, EXIT_SUCCESS)->err;
}

const char *mover_fails(struct mover *mover)
{
    mover_release(mover, NULL);
    return process_expect(mover->process, EXIT_FAILURE)->err;
}

void mover_kill(struct mover *mover)
{
    process_signal(mover->process, SIGKILL);
    process_wait(mover->process);
}

void mover_cut_off(struct mover *mover)
{
    process_signal(mover->process, SIGUSR1);
    process_await(mover->process, "cut off\n");
}

json_t *assert_at_rest(struct testbed *bed)
{
    static const char leftovers[] =
        "SELECT 'strays of ' || move FROM shardring.strays UNION ALL "
        "SELECT 'arrival of ' || move FROM shardring.arrivals UNION ALL "
        "SELECT relname FROM pg_class WHERE relnamespace = 'shardring'::regnamespace"
        "                               AND relkind = 'r' AND relname ~ '^log_' UNION ALL "
        "SELECT 'tokens in transit' WHERE NOT isempty(shardring.leaving() + shardring.arriving()) "
        "UNION ALL SELECT 'tokens other than those of its ring' WHERE shardring.settled() <> ("
        "    SELECT coalesce(range_agg(tokens), '{}')"
        "      FROM shardring.ranges JOIN shardring.cluster USING (shard))";
    json_t *status = shardctl_json(bed, "status");

    assert_true(json_is_null(json_at(status, "change")));
    for (size_t i = 0; i < json_array_size(json_at(status, "shards")); i++) {
        const char *name = json_text_at(status, text_of("shards.%zu.name", i));
        PGconn *shard = as_superuser(testbed_shard(bed, name));
        const char *left = query_text(shard, "%s", leftovers);

        if (*left)
            test_fail("shard %s still has:\n%s", name, left);
        assert_int_equal(query_integer(shard, "SELECT epoch FROM shardring.map"),
                         json_integer_at(status, "epoch"));
    }
    return status;
}
