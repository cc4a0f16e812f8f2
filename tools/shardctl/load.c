/* shardctl load: a CSV file into a sharded or a reference table, wholly or not at all. */
#include "tools/shardctl/load.h"

#include <errno.h>
#include <string.h>
#include <strings.h>

#include "router/reference.h"
#include "router/table_names.h"
#include "schema/sql.h"
#include "tools/shardctl/output.h"
#include "tools/shardctl/rows.h"

static int choose_delimiter(struct load *load)
{
    const char *given = option(load->invocation, OPTION_DELIMITER);

    if (given && (strcasecmp(given, "tab") == 0 || strcmp(given, "\\t") == 0))
        given = "\t";
    if (given && (strlen(given) != 1 || strchr("\"\r\n ", *given)))
        return wrong_usage(load->invocation,
                           "--delimiter takes tab, or one character other than a quote or a space");
    load->delimiter = *(given ? given : ",");
    return EXIT_DONE;
}

/* A pipe is read to its end first, so that no transaction waits on the program behind it. */
static FILE *spool(FILE *pipe)
{
    FILE *copy = tmpfile();
    char block[BUFSIZ];

    while (copy && !feof(pipe) && !ferror(pipe) && !ferror(copy))
        fwrite(block, 1, fread(block, 1, sizeof block, pipe), copy);
    if (copy && (ferror(pipe) || ferror(copy) || fflush(copy) != 0)) {
        fclose(copy);
        return NULL;
    }
    return copy;
}

static bool open_file(struct load *load, const char *path, shardring_error **error)
{
    FILE *file = strcmp(path, "-") == 0 ? stdin : fopen(path, "re");

    load->file = file && ftell(file) != 0 ? spool(file) : file;
    if (!load->file)
        fail(error, SHARDRING_MISUSE, "cannot read \"%s\": %s", path, strerror(errno));
    if (file && file != load->file)
        fclose(file);
    return load->file != NULL;
}

static bool find_table(struct load *load, struct cluster *cluster, shardring_error **error)
{
    struct invocation *invocation = load->invocation;

    if (!cluster_follow_renames(cluster, error))
        return false;
    load->table = table_named(cluster->map, invocation->arguments[0], error);
    if (!load->table)
        return false;
    if (load->table->role == TABLE_LOCAL) {
        fail(error, SHARDRING_MISUSE, "table %s is local, so each shard has rows of its own",
             load->table->name);
        return error_hint(error, "Load it on the shard that you mean, with psql's \\copy.");
    }

    struct session *session = cluster_any(cluster, error);
    load->columns = session ? session_rows(session, &invocation->arena, sql_everyday_columns,
                                           PARAMS(load->table->name), error)
                            : NULL;
    return load->columns != NULL;
}

static bool load_sharded(struct load *load, int64_t *rows, shardring_error **error)
{
    struct invocation *invocation = load->invocation;
    struct lockstep lockstep = {0};
    const bool ready = lockstep_begin(&lockstep, invocation->cluster, &invocation->arena, error) &&
                       load_copy(load, &lockstep, error);
    const bool done =
        ready ? lockstep_commit(&lockstep, error) : error_context(error, "nothing was loaded");

    lockstep_rollback(&lockstep);
    for (size_t i = 0; i < lockstep.count; i++)
        *rows += lockstep.parts[i].rows;
    if (ready)
        report_outcomes(invocation, &lockstep, stdout);
    return done;
}

struct reference_load {
    struct load *load;
    int64_t rows;
};

static bool copy_reference(void *context, PGconn *connection, shardring_error **error)
{
    struct reference_load *work = context;
    struct cluster *cluster = work->load->invocation->cluster;
    struct session session = {cluster->map->shards[0].name, connection,
                              .watch = cluster_watch(cluster), .borrowed = true};
    struct part part = {&session, 0, OUTCOME_ROLLED_BACK};
    const bool done = load_copy(work->load, &(struct lockstep){&part, 1}, error);

    PQclear(session.result);
    work->rows = part.rows;
    return done || error_context(error, "nothing was loaded");
}

static bool load_reference(struct load *load, int64_t *rows, shardring_error **error)
{
    struct reference_load work = {load, 0};
    shardring *router = open_router(load->invocation);
    const bool done = router && reference_write(router, copy_reference, &work, error);

    shardring_close(router);
    *rows = work.rows;
    return done;
}

static bool count_row(void *context, const struct record *row, uint32_t shard,
                      shardring_error **error)
{
    (void)row, (void)shard, (void)error;
    ++*(int64_t *)context;
    return true;
}

static void print_notes(const struct load *load)
{
    for (size_t field = 0; field < load->field_count; field++) {
        const char *name = load_column_name(load, field, COLUMN_NAME);

        if (*name && !load_takes_field(load, field))
            print_line(stderr, "note: column \"%s\" is generated, so its field is left out", name);
        else if (*name && result_bool(load->columns, load->column_of[field], COLUMN_SERIAL))
            print_line(stderr,
                       "note: column \"%s\" has a sequence, which may give the file's ids again; "
                       "`shardctl ids list` shows those yet to come",
                       name);
    }
}

static bool load_file(struct load *load, shardring_error **error)
{
    struct invocation *invocation = load->invocation;
    struct cluster *cluster = open_cluster(invocation, ACCESS_OPERATE);
    const bool dry = option(invocation, OPTION_DRY_RUN) != NULL;
    int64_t rows = 0;

    if (!cluster || !lockstep_prepare(cluster, "load rows", error) ||
        !find_table(load, cluster, error))
        return false;

    const bool as_text = set_document(invocation, json_pack("{ss}", "table", load->table->name));
    const bool done = dry ? load_read(load, NULL, count_row, &rows, error)
                      : load->table->role == TABLE_SHARDED ? load_sharded(load, &rows, error)
                                                           : load_reference(load, &rows, error);
    if (!done)
        return false;
    json_object_set_new(invocation->document, "rows", json_integer(rows));
    if (as_text)
        print_line(stdout, "%s %s into %s.", dry ? "Would load" : "Loaded",
                   format_some(&invocation->arena, rows, "row"), load->table->name);
    fflush(stdout);
    print_notes(load);
    return true;
}

int run_load(struct invocation *invocation)
{
    struct load load = {.invocation = invocation};

    if (choose_delimiter(&load) != EXIT_DONE)
        return EXIT_USAGE;
    if (!open_file(&load, invocation->arguments[1], &invocation->error))
        return EXIT_FAILED;

    const bool done = load_file(&load, &invocation->error);
    fclose(load.file);
    return done ? EXIT_DONE : EXIT_FAILED;
}
