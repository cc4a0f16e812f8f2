/* shardctl load: a CSV file into a sharded or a reference table, wholly or not at all. */
#include "tools/shardctl/data/load.h"

#include <inttypes.h>
#include <string.h>
#include <strings.h>

#include "router/map/table_names.h"
#include "schema/sql.h"
#include "tools/shardctl/output/output.h"
#include "tools/shardctl/output/rows.h"

static int read_options(struct load *load)
{
    static const char *const orders[] = {"dmy", "mdy", NULL};
    struct invocation *invocation = load->invocation;
    const char *given = option(invocation, OPTION_DELIMITER);
    int order = -1;

    if (given && (strcasecmp(given, "tab") == 0 || strcmp(given, "\\t") == 0))
        given = "\t";
    if (given && (strlen(given) != 1 || strchr("\"\r\n ", *given)))
        return wrong_usage(invocation,
                           "--delimiter takes tab, or one character other than a quote or a space");
    load->delimiter = *(given ? given : "");
    if (option(invocation, OPTION_DECIMAL_COMMA) && option(invocation, OPTION_DECIMAL_POINT))
        return wrong_usage(invocation, "give --decimal-comma or --decimal-point, not both");
    if (!option_choice(invocation, OPTION_DATE_ORDER, orders, &order))
        return EXIT_USAGE;
    load->settings =
        must(order < 0 ? json_object() : json_pack("{ss}", "DateStyle", orders[order]));
    return EXIT_DONE;
}

static bool find_table(struct load *load, struct cluster *cluster, shardring_error **error)
{
    struct invocation *invocation = load->invocation;

    load->map = must(map_copy(cluster->map));
    load->table = table_named(load->map, invocation->arguments[0], error);
    if (!load->table)
        return false;
    if (load->table->role == TABLE_LOCAL) {
        fail(error, SHARDRING_MISUSE, "table %s is local, so each shard has rows of its own",
             load->table->name);
        return error_hint(error, "Load it on the shard that you mean, with psql's \\copy.");
    }

    struct session *session = cluster_any(cluster, error);
    load->columns = session ? session_rows(session, &invocation->arena, sql_data_columns,
                                           PARAMS(load->table->name), error)
                            : NULL;
    return load->columns != NULL;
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
    if (load->has_title)
        print_line(stderr, "note: the header is line %" PRId64 ", and what is above it is left out",
                   load->header.line);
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

static bool load_rows(struct load *load, shardring_error **error)
{
    const struct lockstep *lockstep = &load->lockstep;
    int64_t counted = 0;
    bool done;

    if (load->table->role == TABLE_SHARDED) {
        done = load_sharded(load, error);
        if (lockstep->decided)
            report_outcomes(load->invocation, lockstep, stdout);
    } else {
        /* First to the end, so that no other reference write waits for a slow pipe. */
        done = load_read(load, count_row, &counted, error) && load_reference(load, error);
    }
    if (!done && !lockstep->decided && !change_is_open(lockstep->change))
        error_context(error, "nothing was loaded");
    return done;
}

static bool load_file(struct load *load, shardring_error **error)
{
    struct invocation *invocation = load->invocation;
    struct cluster *cluster = open_cluster(invocation, ACCESS_OPERATE);
    const bool dry = option(invocation, OPTION_DRY_RUN) != NULL;

    if (!cluster ||
        !lockstep_prepare(&load->lockstep, cluster, &invocation->arena, "load rows", error) ||
        !find_table(load, cluster, error))
        return false;

    const bool as_text = set_document(invocation, json_pack("{ss}", "table", load->table->name));
    if (!(dry ? load_read(load, count_row, &load->rows, error) : load_rows(load, error)))
        return false;
    json_object_set_new(invocation->document, "rows", json_integer(load->rows));
    if (as_text)
        print_line(stdout, "%s %s into %s.", dry ? "Would load" : "Loaded",
                   format_some(&invocation->arena, load->rows, "row"), load->table->name);
    fflush(stdout);
    print_notes(load);
    return true;
}

int run_load(struct invocation *invocation)
{
    struct load load = {.invocation = invocation};
    const char *encoding = option(invocation, OPTION_ENCODING);

    if (read_options(&load) != EXIT_DONE)
        return EXIT_USAGE;
    load.source =
        source_open(invocation->arguments[1], encoding ? encoding : "UTF-8", &invocation->error);

    const bool done = load.source && load_file(&load, &invocation->error);
    if (load.source)
        source_close(load.source);
    change_free(load.lockstep.change);
    json_decref(load.settings);
    map_free(load.map);
    return done ? EXIT_DONE : EXIT_FAILED;
}
