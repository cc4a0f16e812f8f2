/* The command line: its options, its commands, and one parsed invocation. */
#pragma once

#include <stdio.h>

#include "migrations/base/map_json.h"
#include "migrations/cluster/cluster.h"

enum { EXIT_DONE = 0, EXIT_FAILED = 1, EXIT_USAGE = 2 };

enum option_id {
    OPTION_PLACEMENT,
    OPTION_VNODES,
    OPTION_KEY_COLUMN,
    OPTION_REFERENCE,
    OPTION_LOCAL,
    OPTION_WEIGHT,
    OPTION_FROM,
    OPTION_BY,
    OPTION_SHARDS,
    OPTION_ADD,
    OPTION_REMOVE,
    OPTION_LOST,
    OPTION_LEAVE_UNREGISTERED,
    OPTION_DSN,
    OPTION_REPLICA,
    OPTION_NO_REPLICAS,
    OPTION_KEY,
    OPTION_ALL,
    OPTION_WRITE_REFERENCE,
    OPTION_CSV,
    OPTION_FILE,
    OPTION_DELIMITER,
    OPTION_ENCODING,
    OPTION_DATE_ORDER,
    OPTION_DECIMAL_COMMA,
    OPTION_DECIMAL_POINT,
    OPTION_PROMETHEUS,
    OPTION_TABLE,
    OPTION_TYPE,
    OPTION_DRY_RUN,
    OPTION_EXACT,
    OPTION_REPORT,
    OPTION_JOBS,
    OPTION_MAX_RATE,
    OPTION_MAX_PAUSE,
    OPTION_KEEP_SOURCE,
    OPTION_ALLOW_PARTED_ROWS,
    OPTION_YES,
    OPTION_CATALOG,
    OPTION_CONFIG,
    OPTION_JSON,
    OPTION_HELP,
    OPTION_VERSION,
    OPTION_COUNT
};

#define TAKES(name) (UINT64_C(1) << OPTION_##name)
#define TAKEN_BY_ALL (TAKES(CATALOG) | TAKES(CONFIG) | TAKES(JSON) | TAKES(HELP) | TAKES(VERSION))

struct option {
    const char *name;
    const char *value; /* what to call its value, or NULL if it has none */
    const char *help;
};

struct invocation;

/* A command returns its exit status. It leaves an error in the invocation for main to print. */
struct command {
    const char *name; /* one word or two */
    const char *synopsis;
    size_t least, most; /* arguments */
    uint64_t options;
    int (*run)(struct invocation *invocation);
    const char *summary, *description;
};

extern const struct option options[OPTION_COUNT];
extern const struct command commands[]; /* ends with a NULL name */

struct given_option {
    const char *name, *value;
};

struct invocation {
    struct arena arena;
    const struct command *command;
    const char *group; /* the first word of two, if that is all that was given */
    const char **arguments;
    size_t argument_count;
    struct given_option *given;
    size_t given_count;

    struct config *config;
    const char *catalog;
    struct observer observer;
    struct cluster *cluster; /* closed by main */

    json_t *document; /* what --json prints; main adds any error */
    shardring_error *error;
};

/* arguments.c */

MUST_CHECK bool parse_arguments(struct invocation *invocation, int count, char **words);
/* The option's last value; "" for one that has none; NULL if it was not given. */
const char *option(const struct invocation *invocation, enum option_id id);
/* All its values in order, and then NULL. */
const char *const *option_values(struct invocation *invocation, enum option_id id);
/* These leave `value` alone if the option was not given. Failing is wrong usage. */
MUST_CHECK bool option_integer(struct invocation *invocation, enum option_id id, int64_t least,
                               int64_t most, int64_t *value);
MUST_CHECK bool option_choice(struct invocation *invocation, enum option_id id,
                              const char *const *names, int *value);
MUST_CHECK bool parse_number(struct invocation *invocation, const char *what, const char *text,
                             double *value);
/* Returns EXIT_USAGE. */
int wrong_usage(struct invocation *invocation, const char *pattern, ...) PRINTF_LIKE(2, 3);

/* help.c */

void print_help(FILE *to, const struct invocation *invocation);

/* invocation.c */

/* Opens the cluster to change it, unless `access` or --dry-run says only to read. */
struct cluster *open_cluster(struct invocation *invocation, enum access access);
/* Opens it to read, with the newest map of the shards that answer. */
struct cluster *open_synced(struct invocation *invocation);
/* A router that logs in as the operator, for the caller to close. */
shardring *open_router(struct invocation *invocation);
/* Takes the command's result, and says whether it is to be printed as text. */
bool set_document(struct invocation *invocation, json_t *document);

int run_init(struct invocation *invocation);
int run_join(struct invocation *invocation);
int run_table_add(struct invocation *invocation);
int run_table_list(struct invocation *invocation);
int run_table_remove(struct invocation *invocation);
int run_table_suggest(struct invocation *invocation);
int run_add(struct invocation *invocation);
int run_remove(struct invocation *invocation);
int run_shard_set(struct invocation *invocation);
int run_weight(struct invocation *invocation);
int run_rebalance(struct invocation *invocation);
int run_pin(struct invocation *invocation);
int run_unpin(struct invocation *invocation);
int run_simulate(struct invocation *invocation);
int run_resume(struct invocation *invocation);
int run_abort(struct invocation *invocation);
int run_sql_command(struct invocation *invocation);
int run_ddl(struct invocation *invocation);
int run_load(struct invocation *invocation);
int run_ids_list(struct invocation *invocation);
int run_ids_refill(struct invocation *invocation);
int run_route(struct invocation *invocation);
int run_status(struct invocation *invocation);
int run_history(struct invocation *invocation);
int run_check(struct invocation *invocation);
int run_verify(struct invocation *invocation);
int run_upgrade(struct invocation *invocation);

/* status.c */

/* The shards of a cluster that has been synced. */
json_t *shard_states_to_json(const struct cluster *cluster);

/* route.c */

/* The kind of the keys typed: from --table or --type, else the tables' one kind. An exit status. */
int key_kind(struct invocation *invocation, const struct map *map, uint32_t *kind);
