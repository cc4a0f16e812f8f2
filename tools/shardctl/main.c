/* shardctl: from the command line to a command, and from its result to the exit status. */
#include <errno.h>
#include <float.h>
#include <stdlib.h>
#include <string.h>

#include "migrations/gateway/gateway.h"
#include "router/base/conninfo.h"
#include "tools/shardctl/cli/arguments.h"
#include "tools/shardctl/command_table.h"
#include "tools/shardctl/output/output.h"

/* Any user can read a process's arguments. Returns copies, and overwrites what may be secret. */
static char **hide_secrets(struct arena *arena, int count, char **words)
{
    char **copies = arena_array(arena, (size_t)count + 1, sizeof *copies);

    for (int i = 0; i < count; i++) {
        copies[i] = format(arena, "%s", words[i]);
        if (i > 0 && (conninfo_is_dsn(words[i]) || strchr(words[i], '@')))
            memset(words[i], 'x', strlen(words[i]));
    }
    return copies;
}

static int load_settings(struct invocation *invocation)
{
    static const struct {
        enum option_id id;
        const char *setting;
    } overrides[] = {
        {OPTION_JOBS, "jobs"}, {OPTION_MAX_RATE, "max_rate"}, {OPTION_MAX_PAUSE, "max_pause"}};

    invocation->config = config_load(option(invocation, OPTION_CONFIG), &invocation->error);
    if (!invocation->config)
        return EXIT_FAILED;
    for (size_t i = 0; i < LENGTH(overrides); i++) {
        const char *value = option(invocation, overrides[i].id);

        if (value && !config_set(invocation->config, "move", overrides[i].setting, value,
                                 &invocation->error)) {
            error_context(&invocation->error, "--%s", options[overrides[i].id].name);
            return EXIT_USAGE;
        }
    }
    invocation->catalog = config_catalog(invocation->config, option(invocation, OPTION_CATALOG));
    return EXIT_DONE;
}

/* The gateway follows every command that may change the shards' addresses or their schema. */
static bool is_followed(const struct invocation *invocation)
{
    static const char *const names[] = {"table add", "table remove", "add", "remove",  "shard set",
                                        "resume",    "abort",        "ddl", "upgrade", NULL};

    return name_index(names, invocation->command->name) >= 0 && invocation->cluster &&
           !option(invocation, OPTION_DRY_RUN);
}

/*
 * A command that has failed may have changed something first. But its map may be one that was only
 * proposed, and its sessions may still hold locks. Returns false if there is no gateway to update.
 */
static bool reopen_for_gateway(struct invocation *invocation)
{
    if (!gateway_exists(invocation->cluster))
        return false;
    cluster_close(invocation->cluster);
    invocation->cluster = cluster_open(invocation->catalog, invocation->config, ACCESS_READ,
                                       invocation->observer, NULL);
    return invocation->cluster && cluster_sync(invocation->cluster, NULL);
}

static int run(struct invocation *invocation, int count, char **words)
{
    if (!parse_arguments(invocation, count, words))
        return EXIT_USAGE;
    if (option(invocation, OPTION_VERSION)) {
        printf("shardctl %s\n", SHARDRING_VERSION);
        return EXIT_DONE;
    }
    if (option(invocation, OPTION_HELP) || !invocation->command) {
        print_help(option(invocation, OPTION_HELP) ? stdout : stderr, invocation);
        return option(invocation, OPTION_HELP) ? EXIT_DONE : EXIT_USAGE;
    }

    int status = load_settings(invocation);
    if (status == EXIT_DONE)
        status = invocation->command->run(invocation);
    if (is_followed(invocation) && (status == EXIT_DONE || reopen_for_gateway(invocation)))
        gateway_follow(invocation->cluster);
    return status;
}

static void print_result(struct invocation *invocation, const struct progress *progress, int status)
{
    if (invocation->error)
        print_error(invocation->error);
    if (!option(invocation, OPTION_JSON) || status == EXIT_USAGE)
        return;
    if (invocation->error) {
        if (!invocation->document)
            invocation->document = json_object();
        json_object_set_new(invocation->document, "error", error_to_json(invocation->error));
    }
    if (invocation->document && *progress->in_order)
        json_object_set_new(invocation->document, "in_order", json_string(progress->in_order));
    if (invocation->document) {
        /* The user's own numbers keep all their digits. */
        const size_t digits = json_object_get(invocation->document, "columns") ? DBL_DIG : 12;

        json_dumpf(invocation->document, stdout, JSON_INDENT(2) | JSON_REAL_PRECISION(digits));
        putchar('\n');
    }
}

int main(int count, char **words)
{
    json_set_alloc_funcs(must_allocate, free); /* or Jansson would leave out what does not fit */

    struct progress progress = {.mutex = PTHREAD_MUTEX_INITIALIZER};
    struct invocation invocation = {.commands = command_table,
                                    .observer = {.report = progress_report, .context = &progress}};
    int status = run(&invocation, count, hide_secrets(&invocation.arena, count, words));

    progress_end(&progress);
    print_result(&invocation, &progress, status);
    if (fflush(stdout) != 0 || ferror(stdout)) {
        fprintf(stderr, "shardctl: cannot write the result: %s\n", strerror(errno));
        status = EXIT_FAILED;
    }

    cluster_close(invocation.cluster);
    progress_end(&progress);
    findings_free(&invocation.findings);
    config_free(invocation.config);
    json_decref(invocation.document);
    shardring_error_free(invocation.error);
    arena_free(&invocation.arena);
    return status;
}
