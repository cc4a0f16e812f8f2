/* One parsed command line, and what a command can ask of it. */
#pragma once

#include <stdio.h>

#include "migrations/base/map_json.h"
#include "migrations/cluster/cluster.h"
#include "migrations/shard/findings.h"
#include "tools/shardctl/cli/options.h"

enum { EXIT_DONE = 0, EXIT_FAILED = 1, EXIT_USAGE = 2 };

struct invocation;

/*
 * What a command's arguments are, so that a DSN in the wrong place is refused before a message can
 * quote its password. A text is SQL or a key, which may hold a DSN but does not begin like one.
 */
enum arguments { NAMES, TEXTS, TEXT_AND_NAME, ONE_DSN, NAMES_AND_DSNS };

/* A command returns its exit status. It leaves an error in the invocation for main to print. */
struct command {
    const char *name; /* one word or two */
    const char *synopsis;
    size_t least, most; /* arguments */
    enum arguments arguments;
    uint64_t options;
    int (*run)(struct invocation *invocation);
    const char *summary, *description;
};

struct given_option {
    const char *name, *value;
};

struct invocation {
    struct arena arena;
    const struct command *commands; /* all that there are, and then one with no name */
    const struct command *command;
    const char *group;      /* the first word of two, if that is all that was given */
    const char **arguments; /* and then NULL */
    size_t argument_count;
    struct given_option *given;
    size_t given_count;

    const char *accept; /* the kinds that --accept names, with commas between; or NULL */
    struct config *config;
    const char *catalog;
    struct observer observer;
    struct cluster *cluster;  /* closed by main */
    struct findings findings; /* for a command that makes no proposal; freed by main */

    json_t *document; /* what --json prints; main adds any error */
    shardring_error *error;
};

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
/* The kind of the keys typed: from --table or --type, else the tables' one kind. An exit status. */
int key_kind(struct invocation *invocation, const struct map *map, uint32_t *kind);
/* Reads a key of that kind. An exit status. */
int read_key(struct invocation *invocation, const struct map *map, const char *text,
             shardring_key *key);
/* Returns EXIT_USAGE. */
int wrong_usage(struct invocation *invocation, const char *pattern, ...) PRINTF_LIKE(2, 3);

/* Opens the cluster to change it, unless `access` or --dry-run says only to read. */
struct cluster *open_cluster(struct invocation *invocation, enum access access);
/* Opens it to read, with the newest map of the shards that answer. */
struct cluster *open_synced(struct invocation *invocation);
/* A router that logs in as the operator, for the caller to close. */
shardring *open_router(struct invocation *invocation);
/* Takes the command's result, and says whether it is to be printed as text. */
bool set_document(struct invocation *invocation, json_t *document);
