/* The columns of a load's table, and how the values of each are written. */
#include "migrations/load/internal.h"

#include <string.h>

#include "schema/sql.h"

/* The columns of schema/load/columns.sql and types.sql. */
enum {
    COLUMN_NAME,
    COLUMN_QUOTED,
    COLUMN_GENERATED,
    COLUMN_TABLE,
    COLUMN_NOT_NULL,
    COLUMN_NEVER_BLANK
};
enum { TYPE_CONTENT, TYPE_MEMBERS, TYPE_DECIMALS };

struct types {
    struct load *load;
    const PGresult *rows;
    int next;
    const char *money; /* 7000, as the server prints it; NULL if no type is money */
};

/* `sample` is 7000 as the server prints money. */
static void learn_currency(struct notation *notation, const char *sample)
{
    const char *group = strchr(sample, '7') + 1, *mark = strstr(group, "00");

    mark += strspn(mark, "0");
    notation->decimals = *mark == '.' || *mark == ',' ? (int)strspn(mark + 1, "0") : 0;
    notation->server_mark = (char)(notation->decimals ? *mark : *group == '.' ? ',' : '.');
}

/* Takes the next type with all its members. One with no date or number in it needs no reading. */
static struct notation take_type(struct types *types) /* NOLINT(misc-no-recursion) */
{
    const struct load *load = types->load;
    const int row = types->next++;
    struct notation notation = {
        .content =
            (enum content)name_index(content_names, PQgetvalue(types->rows, row, TYPE_CONTENT)),
        .decimals = (int)result_integer(types->rows, row, TYPE_DECIMALS),
        .server_mark = '.',
        .member_count = (size_t)result_integer(types->rows, row, TYPE_MEMBERS),
        .file_mark = load->decimal_mark,
        .has_date_order = load->date_order != NULL};
    bool matters = notation.member_count == 0;

    if (notation.content == CONTENT_MONEY && types->money)
        learn_currency(&notation, types->money);
    notation.members = arena_array(load->write.arena, notation.member_count, sizeof notation);
    for (size_t i = 0; i < notation.member_count; i++) {
        notation.members[i] = take_type(types);
        matters |= notation.members[i].content != CONTENT_OTHER;
    }
    return matters ? notation : (struct notation){.content = CONTENT_OTHER};
}

static bool read_currency(struct types *types, struct session *session, shardring_error **error)
{
    for (int row = 0; !types->money && row < PQntuples(types->rows); row++) {
        if (name_index(content_names, PQgetvalue(types->rows, row, TYPE_CONTENT)) != CONTENT_MONEY)
            continue;

        const PGresult *money =
            session_rows(session, types->load->write.arena, sql_load_currency, NULL, error);
        if (!money)
            return false;
        types->load->lc_monetary = PQgetvalue(money, 0, 0);
        types->money = PQgetvalue(money, 0, 1);
    }
    return true;
}

static struct load_column column_at(const PGresult *rows, int row, struct notation notation)
{
    const char *name = PQgetvalue(rows, row, COLUMN_NAME);
    const char *quoted = PQgetvalue(rows, row, COLUMN_QUOTED);

    if (result_bool(rows, row, COLUMN_GENERATED))
        return (struct load_column){name, quoted, .left_out = true};
    return (struct load_column){name, quoted, .not_null = result_bool(rows, row, COLUMN_NOT_NULL),
                                .never_blank = result_bool(rows, row, COLUMN_NEVER_BLANK),
                                .notation = notation};
}

bool columns_read(struct load *load, shardring_error **error)
{
    struct arena *arena = load->write.arena;
    struct session *session = cluster_any(load->write.cluster, error);
    const char *const *table = PARAMS(load->table->name);
    const PGresult *rows = session_rows(session, arena, sql_load_columns, table, error);
    struct types types = {
        load, .rows = rows ? session_rows(session, arena, sql_load_types, table, error) : NULL};

    if (!types.rows || !read_currency(&types, session, error))
        return false;
    load->columns = arena_array(arena, (size_t)PQntuples(rows) + 1, sizeof *load->columns);
    for (int row = 0; row < PQntuples(rows) && types.next < PQntuples(types.rows); row++)
        load->columns[load->column_count++] = column_at(rows, row, take_type(&types));
    load->columns[load->column_count] = (struct load_column){"", "", .left_out = true};
    load->bare_name = load->column_count > 0 ? PQgetvalue(rows, 0, COLUMN_TABLE) : "";
    return true;
}
