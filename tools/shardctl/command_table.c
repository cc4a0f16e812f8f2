/* The table of commands, from which parsing and help both work. */
#include "tools/shardctl/command_table.h"

#include "tools/shardctl/commands/commands.h"
#include "tools/shardctl/data/commands.h"

#define MANY SIZE_MAX
#define LIMITS (TAKES(JOBS) | TAKES(MAX_RATE) | TAKES(MAX_PAUSE) | TAKES(YES))
#define CHANGE                                                                     \
    (LIMITS | TAKES(DRY_RUN) | TAKES(EXACT) | TAKES(REPORT) | TAKES(KEEP_SOURCE) | \
     TAKES(ALLOW_PARTED_ROWS) | TAKES(ACCEPT))
#define LOCKING (TAKES(DRY_RUN) | TAKES(MAX_PAUSE) | TAKES(YES))
#define KEYS (TAKES(TABLE) | TAKES(TYPE))

const struct command command_table[] = {
    {"init", "", 0, 0, NAMES, TAKES(PLACEMENT) | TAKES(VNODES), run_init,
     "make a new, empty catalog",
     "Balanced placement keeps every shard within 1% of its share. Hashed placement is the\n"
     "classic one: a shard's points depend on its name and weight alone."},
    {"join", "DSN", 1, 1, ONE_DSN, 0, run_join, "make a catalog for this host, from any shard",
     "The DSN's user and password serve for all shards. Any role that can log in will do, and\n"
     "nothing changes on the servers. A catalog of the same cluster is brought up to date."},

    {"table add", "TABLE... (--key COLUMN | --reference | --local)", 1, MANY, NAMES,
     TAKES(KEY_COLUMN) | TAKES(REFERENCE) | TAKES(LOCAL) | TAKES(ACCEPT) | LOCKING, run_table_add,
     "register tables",
     "Names are spelt as in SQL. Rows with equal keys are always on the same shard. A split\n"
     "is refused while a table is not registered."},
    {"table list", "", 0, 0, NAMES, 0, run_table_list, "list the registered tables", NULL},
    {"table remove", "TABLE...", 1, MANY, NAMES, TAKES(ACCEPT) | LOCKING, run_table_remove,
     "unregister tables", "Takes their guards off. No row is deleted."},
    {"table suggest", "COLUMN", 1, 1, NAMES, 0, run_table_suggest,
     "suggest how to register the tables",
     "Follows the foreign keys from the tables that have COLUMN, and prints the commands to run."},
    {"index add", "INDEX... [--per-shard]", 1, MANY, NAMES,
     TAKES(INDEX_PER_SHARD) | TAKES(ACCEPT) | LOCKING, run_index_add,
     "keep indexes that lack the key unique across the cluster",
     "A split is refused while a unique index or an exclusion constraint could hold one value on\n"
     "two shards. `shardctl check` names those. The application keeps running. Run it again to\n"
     "finish one that was stopped, or to repair one."},
    {"index list", "", 0, 0, NAMES, 0, run_index_list, "list the indexes that have been added",
     NULL},
    {"index remove", "INDEX...", 1, MANY, NAMES, LOCKING, run_index_remove,
     "take indexes off that list", "No index is dropped. The next change asks about them again."},
    {"index sweep", "[INDEX]...", 0, MANY, NAMES, 0, run_index_sweep,
     "delete the dead claims of cluster-wide indexes",
     "A row that is deleted or changed leaves its claim behind. The application keeps running."},

    {"add", "NAME DSN [NAME DSN]...", 2, MANY, NAMES_AND_DSNS, CHANGE | TAKES(WEIGHT) | TAKES(FROM),
     run_add, "add a shard, and move its share of the rows there",
     "The first shard keeps the data that it has. A later one is an empty database, which gets\n"
     "the schema, the reference and local tables, its own ids, and its rows, while the\n"
     "application keeps running. A DSN is anything that libpq takes, such as\n"
     "postgres://user@host/database."},
    {"remove", "NAME...", 1, MANY, NAMES, CHANGE | TAKES(LOST) | TAKES(LEAVE_UNREGISTERED),
     run_remove, "move a shard's rows to the others, and remove it",
     "Its database keeps the emptied tables, and redirects routers that have not heard yet."},
    {"shard set", "NAME [--dsn DSN] [--replica DSN]...", 1, 1, NAMES,
     TAKES(DSN) | TAKES(REPLICA) | TAKES(NO_REPLICAS) | TAKES(NOTHING_LOST) | LOCKING,
     run_shard_set, "give a shard a new address, or replicas",
     "The old address need not answer, and a change may be open. The replicas that are given\n"
     "replace the list. Running routers learn of both. Unless nothing was lost, --dsn builds\n"
     "the claims of the cluster-wide indexes again."},
    {"weight", "NAME W [NAME W]...", 2, MANY, NAMES, CHANGE, run_weight,
     "make a shard bigger or smaller",
     "A shard's share of the ring is its weight over the sum of all weights."},
    {"rebalance", "", 0, 0, NAMES, CHANGE | TAKES(BY), run_rebalance,
     "even out the shards, moving as little as it can",
     "Shards follow their weights by share of the ring, by rows or by bytes."},
    {"pin", "KEY SHARD", 2, 2, TEXT_AND_NAME, CHANGE | KEYS, run_pin_or_unpin,
     "move a key to a shard, and keep it there",
     "The pin holds through later adds and rebalances."},
    {"unpin", "KEY", 1, 1, TEXTS, CHANGE | KEYS, run_pin_or_unpin,
     "give a pinned key back to the ring", NULL},
    {"resume", "", 0, 0, NAMES, LIMITS | TAKES(KEEP_SOURCE) | TAKES(LEAVE_UNREGISTERED),
     run_resume_or_abort, "finish a change that was stopped", NULL},
    {"abort", "", 0, 0, NAMES, LIMITS, run_resume_or_abort, "undo a change that was stopped",
     "Takes back the moves that are not cut over, finishes the others, and says which."},
    {"resolve", "", 0, 0, NAMES, TAKES(DRY_RUN) | TAKES(YES), run_resolve,
     "finish the transactions that dead clients left prepared",
     "Commits or rolls back each as it was decided, and deletes old decisions. It takes no lock\n"
     "and asks nothing, so it can run from cron, and during a change. Exits with 1 if a shard\n"
     "does not answer, or a transaction cannot be finished."},

    {"sql", "(--key KEY | --all | --reference) SQL", 1, 1, TEXTS,
     TAKES(KEY) | TAKES(ALL) | TAKES(WRITE_REFERENCE) | TAKES(PER_SHARD) | TAKES(MERGE) | KEYS |
         TAKES(CSV),
     run_sql_command, "run a statement on one shard, on all, or on reference tables",
     "With --all, a read sees each row once, and a write reaches every shard or none. For a total "
     "or the top rows, --merge combines the shards' answers."},
    {"ddl", "(SQL | --file FILE)", 0, 1, TEXTS,
     TAKES(FILE) | TAKES(PER_SHARD) | TAKES(ACCEPT) | LOCKING, run_ddl,
     "change the schema on every shard",
     "A change that fails on any shard changes none. `resume` finishes one that was killed."},
    {"load", "TABLE FILE", 2, 2, NAMES,
     TAKES(DELIMITER) | TAKES(ENCODING) | TAKES(DATE_ORDER) | TAKES(DECIMAL_COMMA) |
         TAKES(DECIMAL_POINT) | TAKES(DRY_RUN),
     run_load, "load a CSV file, each row to its shard",
     "A header line names the columns. The file \"-\" is stdin. If a row is bad, nothing is "
     "loaded."},
    {"ids list", "", 0, 0, NAMES, 0, run_ids_list, "show how many ids each shard has left", NULL},
    {"ids refill", "[SEQUENCE]...", 0, MANY, NAMES, TAKES(ACCEPT) | LOCKING, run_ids_refill,
     "give more ids to shards that are running out", NULL},

    {"gateway create", "DSN [--reader ROLE]...", 1, 1, ONE_DSN,
     TAKES(READER) | TAKES(DRY_RUN) | TAKES(YES), run_gateway_create,
     "make an empty database show the whole cluster",
     "Any client can then read the application's tables, views and functions there. It needs\n"
     "postgres_fdw, and says what a superuser must run once. The DSN's role reads as the "
     "operator."},
    {"gateway refresh", "[--reader ROLE]...", 0, 0, NAMES,
     TAKES(READER) | TAKES(NO_READERS) | TAKES(DRY_RUN) | TAKES(YES), run_gateway_refresh,
     "bring the gateway up to date",
     "Other commands do this by themselves, unless the gateway is down or busy. The readers that\n"
     "are given replace the list. It can run during a change."},
    {"gateway drop", "", 0, 0, NAMES, TAKES(DRY_RUN) | TAKES(YES), run_gateway_drop,
     "empty the gateway's database, and forget it", "No row is deleted. It need not answer."},

    {"route", "KEY...", 1, MANY, TEXTS, KEYS, run_route, "print each key's token and shard",
     "Answers from the catalog, with no server. The key \"-\" reads keys from the lines of stdin."},
    {"status", "", 0, 0, NAMES, TAKES(PROMETHEUS), run_status,
     "show the shards, and the change under way", NULL},
    {"history", "", 0, 0, NAMES, 0, run_history, "list past changes", NULL},
    {"check", "", 0, 0, NAMES, TAKES(MAX_PAUSE), run_check,
     "look for what would stand in the way of a move",
     "The preflight that every change runs, on its own. Exits with 1 if it finds a problem."},
    {"verify", "", 0, 0, NAMES, 0, run_verify, "audit every row, guard and schema",
     "Reads all registered tables on every shard. Exits with 1 if it finds a problem."},
    {"upgrade", "", 0, 0, NAMES, LOCKING, run_upgrade,
     "bring the catalog and every shard to this release's formats",
     "The application keeps running, and a change may be open. If it is stopped, or a shard does\n"
     "not answer, run it again. An older shardctl cannot change the cluster afterwards."},
    {"simulate", "--shards N [--add K | --remove K]", 0, 0, NAMES,
     TAKES(SHARDS) | TAKES(ADD) | TAKES(REMOVE), run_simulate, "compare ways of placing keys",
     "Needs no catalog and no server."},
    {0},
};
