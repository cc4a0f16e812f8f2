/* The tables of options and commands, from which parsing and help both work. */
#include "tools/shardctl/cli/command.h"

const struct option options[OPTION_COUNT] = {
    [OPTION_PLACEMENT] = {"placement", "HOW", "balanced (the default) or hashed"},
    [OPTION_VNODES] = {"vnodes", "N", "points for each unit of weight, if hashed (256)"},
    [OPTION_KEY_COLUMN] = {"key", "COLUMN", "shard the tables by this column"},
    [OPTION_REFERENCE] = {"reference", NULL, "keep the tables whole and identical on every shard"},
    [OPTION_LOCAL] = {"local", NULL, "copy the tables to each new shard, then leave them alone"},
    [OPTION_WEIGHT] = {"weight", "W", "the shard's size beside the others (1)"},
    [OPTION_FROM] = {"from", "A,B", "take keys from these shards only"},
    [OPTION_BY] = {"by", "WHAT", "even out the ring (the default), rows or bytes"},
    [OPTION_SHARDS] = {"shards", "N", "start with N shards"},
    [OPTION_ADD] = {"add", "K", "add K shards (1)"},
    [OPTION_REMOVE] = {"remove", "K", "remove K shards"},
    [OPTION_LOST] = {"lost", NULL, "the shard is gone for good: give up its rows; needs --yes"},
    [OPTION_LEAVE_UNREGISTERED] = {"leave-unregistered", NULL,
                                   "go on although unregistered tables there hold rows"},
    [OPTION_DSN] = {"dsn", "DSN", "the address of the shard's primary"},
    [OPTION_REPLICA] = {"replica", "DSN", "a standby to read from; repeat it for each"},
    [OPTION_NO_REPLICAS] = {"no-replicas", NULL, "empty the list of replicas"},
    [OPTION_KEY] = {"key", "KEY", "run it on this key's shard"},
    [OPTION_ALL] = {"all", NULL, "run it on every shard"},
    [OPTION_WRITE_REFERENCE] = {"reference", NULL, "it reads or writes reference tables"},
    [OPTION_CSV] = {"csv", NULL, "print the rows as CSV, under one header line"},
    [OPTION_FILE] = {"file", "FILE", "read the SQL from this file"},
    [OPTION_DELIMITER] = {"delimiter", "C", "the character between fields, or tab (the header's)"},
    [OPTION_ENCODING] = {"encoding", "NAME", "the file's encoding, such as WINDOWS-1252 (UTF-8)"},
    [OPTION_DATE_ORDER] = {"date-order", "ORDER", "dmy or mdy, for dates such as 04.03.2024"},
    [OPTION_DECIMAL_COMMA] = {"decimal-comma", NULL, "numbers are written as 1.234,5"},
    [OPTION_DECIMAL_POINT] = {"decimal-point", NULL, "numbers are written as 1,234.5"},
    [OPTION_PROMETHEUS] = {"prometheus", NULL, "print metrics in Prometheus's text format"},
    [OPTION_TABLE] = {"table", "TABLE", "the key is of this table's kind"},
    [OPTION_TYPE] = {"type", "KIND", "the key is an int, text or uuid"},
    [OPTION_DRY_RUN] = {"dry-run", NULL, "show what would be done, and change nothing"},
    [OPTION_EXACT] = {"exact", NULL, "count the rows, rather than sample big tables"},
    [OPTION_REPORT] = {"report", "FILE", "write the plan as an HTML page too"},
    [OPTION_JOBS] = {"jobs", "N", "copy from up to N shards at once (1)"},
    [OPTION_MAX_RATE] = {"max-rate", "RATE", "copy at most this much a second, such as 20MB"},
    [OPTION_MAX_PAUSE] = {"max-pause", "TIME", "the longest that a moving key may wait (500ms)"},
    [OPTION_KEEP_SOURCE] = {"keep-source", NULL, "stop before the purge, which `resume` runs"},
    [OPTION_ALLOW_PARTED_ROWS] = {"allow-parted-rows", NULL,
                                  "go on although foreign keys will cross shards"},
    [OPTION_YES] = {"yes", NULL, "do not ask"},
    [OPTION_CATALOG] = {"catalog", "FILE", "the catalog ($SHARDRING_CATALOG, or ./shardring.db)"},
    [OPTION_CONFIG] = {"config", "FILE", "this host's INI file"},
    [OPTION_JSON] = {"json", NULL, "print the result as one JSON document"},
    [OPTION_HELP] = {"help", NULL, "show help"},
    [OPTION_VERSION] = {"version", NULL, "show the version"},
};

#define MANY SIZE_MAX
#define PACE (TAKES(JOBS) | TAKES(MAX_RATE) | TAKES(MAX_PAUSE) | TAKES(YES))
#define CHANGE                                                                   \
    (PACE | TAKES(DRY_RUN) | TAKES(EXACT) | TAKES(REPORT) | TAKES(KEEP_SOURCE) | \
     TAKES(ALLOW_PARTED_ROWS))
#define KEYS (TAKES(TABLE) | TAKES(TYPE))

const struct command commands[] = {
    {"init", "", 0, 0, TAKES(PLACEMENT) | TAKES(VNODES), run_init, "make a new, empty catalog",
     "Balanced placement keeps every shard within 1% of its share. Hashed placement is the\n"
     "classic one: a shard's points depend on its name and weight alone."},
    {"join", "DSN", 1, 1, 0, run_join, "make a catalog for this host, from any shard",
     "The DSN's user and password serve for all shards. Any role that can log in will do, and\n"
     "nothing changes on the servers. A catalog of the same cluster is brought up to date."},

    {"table add", "TABLE... (--key COLUMN | --reference | --local)", 1, MANY,
     TAKES(KEY_COLUMN) | TAKES(REFERENCE) | TAKES(LOCAL) | TAKES(DRY_RUN) | TAKES(MAX_PAUSE) |
         TAKES(YES),
     run_table_add, "register tables",
     "Names are spelt as in SQL. Rows with equal keys are always on the same shard. A table that\n"
     "is not registered arrives empty on a new shard."},
    {"table list", "", 0, 0, 0, run_table_list, "list the registered tables", NULL},
    {"table remove", "TABLE...", 1, MANY, TAKES(DRY_RUN) | TAKES(YES), run_table_remove,
     "unregister tables", "Takes their guards off. No row is deleted."},
    {"table suggest", "COLUMN", 1, 1, 0, run_table_suggest, "suggest how to register the tables",
     "Follows the foreign keys from the tables that have COLUMN, and prints the commands to run."},

    {"add", "NAME DSN [NAME DSN]...", 2, MANY, CHANGE | TAKES(WEIGHT) | TAKES(FROM), run_add,
     "add a shard, and move its share of the rows there",
     "The first shard keeps the data that it has. A later one is an empty database, which gets\n"
     "the schema, the reference and local tables, its own ids, and its rows, while the\n"
     "application keeps running. A DSN is anything that libpq takes, such as\n"
     "postgres://user@host/database."},
    {"remove", "NAME...", 1, MANY, CHANGE | TAKES(LOST) | TAKES(LEAVE_UNREGISTERED), run_remove,
     "move a shard's rows to the others, and remove it",
     "Its database keeps the emptied tables, and redirects routers that have not heard yet."},
    {"shard set", "NAME [--dsn DSN] [--replica DSN]...", 1, 1,
     TAKES(DSN) | TAKES(REPLICA) | TAKES(NO_REPLICAS) | TAKES(DRY_RUN) | TAKES(YES), run_shard_set,
     "give a shard a new address, or replicas",
     "The old address need not answer, and a change may be open. The replicas that are given\n"
     "replace the list. Running routers learn of both."},
    {"weight", "NAME W [NAME W]...", 2, MANY, CHANGE, run_weight, "make a shard bigger or smaller",
     "A shard's share of the ring is its weight over the sum of all weights."},
    {"rebalance", "", 0, 0, CHANGE | TAKES(BY), run_rebalance,
     "even out the shards, moving as little as it can",
     "Shards follow their weights by share of the ring, by rows or by bytes."},
    {"pin", "KEY SHARD", 2, 2, CHANGE | KEYS, run_pin, "move a key to a shard, and keep it there",
     "The pin holds through later adds and rebalances."},
    {"unpin", "KEY", 1, 1, CHANGE | KEYS, run_unpin, "give a pinned key back to the ring", NULL},
    {"resume", "", 0, 0, PACE | TAKES(KEEP_SOURCE) | TAKES(LEAVE_UNREGISTERED), run_resume,
     "finish a change that was stopped", NULL},
    {"abort", "", 0, 0, PACE, run_abort, "undo a change that was stopped",
     "Takes back the moves that are not cut over, finishes the others, and says which."},

    {"sql", "(--key KEY | --all | --reference) SQL", 1, 1,
     TAKES(KEY) | TAKES(ALL) | TAKES(WRITE_REFERENCE) | KEYS | TAKES(CSV), run_sql_command,
     "run a statement on one shard, on all, or on reference tables",
     "With --all, a read sees each row once, and a write reaches every shard or none."},
    {"ddl", "(SQL | --file FILE)", 0, 1,
     TAKES(FILE) | TAKES(DRY_RUN) | TAKES(MAX_PAUSE) | TAKES(YES), run_ddl,
     "change the schema on every shard",
     "A change that fails on any shard changes none. `resume` finishes one that was killed."},
    {"load", "TABLE FILE", 2, 2,
     TAKES(DELIMITER) | TAKES(ENCODING) | TAKES(DATE_ORDER) | TAKES(DECIMAL_COMMA) |
         TAKES(DECIMAL_POINT) | TAKES(DRY_RUN),
     run_load, "load a CSV file, each row to its shard",
     "A header line names the columns. The file \"-\" is stdin. If a row is bad, nothing is "
     "loaded."},
    {"ids list", "", 0, 0, 0, run_ids_list, "show how many ids each shard has left", NULL},
    {"ids refill", "[SEQUENCE]...", 0, MANY, TAKES(DRY_RUN) | TAKES(YES), run_ids_refill,
     "give more ids to shards that are running out", NULL},

    {"route", "KEY...", 1, MANY, KEYS, run_route, "print each key's token and shard",
     "Answers from the catalog, with no server. The key \"-\" reads keys from the lines of stdin."},
    {"status", "", 0, 0, TAKES(PROMETHEUS), run_status, "show the shards, and the change under way",
     NULL},
    {"history", "", 0, 0, 0, run_history, "list past changes", NULL},
    {"check", "", 0, 0, TAKES(MAX_PAUSE), run_check,
     "look for what would stand in the way of a move",
     "The preflight that every change runs, on its own. Exits with 1 if it finds a problem."},
    {"verify", "", 0, 0, 0, run_verify, "audit every row, guard and schema",
     "Reads all registered tables on every shard. Exits with 1 if it finds a problem."},
    {"upgrade", "", 0, 0, TAKES(DRY_RUN) | TAKES(YES), run_upgrade,
     "bring the catalog and every shard to this release's formats",
     "The application keeps running, and a change may be open. If it is stopped, or a shard does\n"
     "not answer, run it again. An older shardctl cannot change the cluster afterwards."},
    {"simulate", "--shards N [--add K | --remove K]", 0, 0,
     TAKES(SHARDS) | TAKES(ADD) | TAKES(REMOVE), run_simulate, "compare ways of placing keys",
     "Needs no catalog and no server."},
    {0},
};
