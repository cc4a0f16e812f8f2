/* Runs the released shardctl, its mover, and an application that has its library. */
#include "tests/formats/released.h"

#include <string.h>

#include "tests/support/cluster/mover.h"

enum { MAX_WORDS = 16, ROUNDS_FOR_EACH_CALL = 4 };

static const char *released_path(const char *relative)
{
    const char *path = build_path(text_of("released/%s", relative));

    if (!file_exists(path))
        test_skip("the released version is built from git's history, which is not here");
    return path;
}

static struct process *start(const struct testbed *bed, const char *const *first,
                             const char *const *rest)
{
    const char *words[MAX_WORDS] = {0};
    size_t count = 0;

    while (*first)
        words[count++] = *first++;
    while (*rest && count + 1 < MAX_WORDS)
        words[count++] = *rest++;
    return process_start((struct launch){.arguments = words, .directory = bed->directory});
}

struct process *released_launch(const struct testbed *bed, const char *const *arguments)
{
    return start(bed, LIST(released_path("build/shardctl"), "--catalog", bed->catalog), arguments);
}

struct testbed *released_shop(struct testbed *bed)
{
    released_ok(bed, "init");
    database_define(testbed_shard(bed, "a"),
                    text_of("%s; INSERT INTO customers (name) SELECT generate_series(1, %d);"
                            "INSERT INTO orders SELECT customer_id, '', 'tea', 450 FROM customers",
                            file_read(released_path("docs/example/schema.sql"), NULL),
                            SHOP_CUSTOMERS));
    released_ok(bed, "add", "a", testbed_dsn(bed, "a"));
    released_ok(bed, "table", "add", "customers", "orders", "--key", "customer_id");
    released_ok(bed, "table", "add", "products", "--reference");
    released_ok(bed, "add", "b", testbed_dsn(bed, "b"));
    return bed;
}

void released_kill_at(const struct testbed *bed, const char *const *command, const char *step)
{
    const char *program = released_path("build/tests/integration/test_formats");
    const char *order = text_of("%s/order", scratch_directory());

    file_write(order, text_of("1 %s\n", step));

    struct process *mover =
        start(bed, LIST(program, "--be-the-mover", bed->catalog, order), command);
    process_await(mover, "held by order 1\n");
    process_signal(mover, SIGKILL);
    process_wait(mover);
}

static size_t rounds_of(const struct process *application)
{
    return strlen(file_read(application->out_path, NULL));
}

struct process *application_start(const char *catalog, const char *name)
{
    struct process *application = process_start(
        (struct launch){.arguments = LIST(released_path("application"), catalog, APPLICATION_USER,
                                          APPLICATION_PASSWORD, name)});

    application_await(application);
    return application;
}

void application_await(struct process *application)
{
    const size_t goal = rounds_of(application) + ROUNDS_FOR_EACH_CALL;

    for (int64_t deadline = test_deadline(); rounds_of(application) < goal;) {
        if (!process_running(application))
            test_fail("the application has stopped: %s", application->err);
        test_wait(deadline, "the application to get on");
    }
}

int64_t application_stop(struct process *application)
{
    application_await(application);
    process_signal(application, SIGTERM);
    return (int64_t)strlen(process_expect(application, 0)->out);
}

const char *states_of(json_t *upgrade)
{
    const char *states = "";

    for (size_t i = 0; i < json_array_size(json_at(upgrade, "shards")); i++)
        states = text_of("%s%s%s", states, i > 0 ? " " : "",
                         json_text_at(upgrade, text_of("shards.%zu.state", i)));
    return states;
}

void assert_shop_is_whole(struct testbed *bed, int64_t customers)
{
    assert_at_rest(bed);
    shardctl_ok(bed, "verify");
    assert_int_equal(testbed_assert_placed(bed, "customers", "customer_id"), customers);
    assert_int_equal(testbed_assert_placed(bed, "orders", "customer_id"), customers);
}
