/* The rows of a load's file: checking their values, and finding each one's shard. */
#include "tools/shardctl/data/load.h"

#include <inttypes.h>
#include <string.h>

#include "router/map/token.h"
#include "schema/sql.h"

enum { QUOTED_BYTES = 60 };

struct pass {
    struct load *load;
    row_callback *take;
    void *context;
    bool has_point;         /* some number has shown that a point is the decimal mark */
    shardring_error *doubt; /* about the first number that needs that to be shown */
};

/* `sample` is 7000 as the server prints money. */
static void learn_currency(struct notation *notation, const char *sample)
{
    const char *group = strchr(sample, '7') + 1, *mark = strstr(group, "00");

    mark += strspn(mark, "0");
    notation->decimals = *mark == '.' || *mark == ',' ? (int)strspn(mark + 1, "0") : 0;
    notation->server_mark = (char)(notation->decimals ? *mark : *group == '.' ? ',' : '.');
}

static bool learn_notations(struct load *load, shardring_error **error)
{
    struct invocation *invocation = load->invocation;

    load->notations = arena_array(&invocation->arena, load->field_count, sizeof *load->notations);
    for (size_t field = 0; field < load->field_count; field++) {
        struct notation *notation = &load->notations[field];
        const int column = load->column_of[field];

        if (!load_takes_field(load, field))
            continue;
        load->needs_value |= result_bool(load->columns, column, COLUMN_NOT_NULL);
        *notation = (struct notation){
            .content = (enum content)name_index(content_names,
                                                PQgetvalue(load->columns, column, COLUMN_CONTENT)),
            .nested = result_bool(load->columns, column, COLUMN_NESTED),
            .decimals = (int)result_integer(load->columns, column, COLUMN_DECIMALS),
            .server_mark = '.',
            .file_mark = (char)(option(invocation, OPTION_DECIMAL_COMMA)   ? ','
                                : option(invocation, OPTION_DECIMAL_POINT) ? '.'
                                                                           : '\0'),
            .has_date_order = option(invocation, OPTION_DATE_ORDER) != NULL};
        if (notation->content != CONTENT_MONEY)
            continue;

        struct session *session = cluster_any(invocation->cluster, error);
        const PGresult *money =
            session ? session_query(session, sql_data_currency, NULL, error) : NULL;
        if (!money)
            return false;
        json_object_set_new(load->settings, "lc_monetary", json_string(PQgetvalue(money, 0, 0)));
        learn_currency(notation, PQgetvalue(money, 0, 1));
    }
    return true;
}

static bool refuse_value(const struct load *load, const struct record *row, size_t field,
                         enum reading reading, shardring_error **error)
{
    const struct notation *notation = &load->notations[field];
    const char *column = load_column_name(load, field, COLUMN_NAME);
    const char *value = record_text(row, field);

    if (reading == READING_NEEDS_ORDER) {
        fail(error, SHARDRING_MISUSE, "the order of day, month and year in \"%.*s\" is not known",
             QUOTED_BYTES, value);
        error_hint(error,
                   "Give --date-order dmy or --date-order mdy, or write dates as 2024-03-04.");
    } else if (notation->file_mark) {
        fail(error, SHARDRING_MISUSE, "\"%.*s\" is not a number as --decimal-%s has them",
             QUOTED_BYTES, value, notation->file_mark == ',' ? "comma" : "point");
        error_hint(error, "Write all of the file's numbers in one way.");
    } else {
        fail(error, SHARDRING_MISUSE, "the decimal mark in \"%.*s\" is not known", QUOTED_BYTES,
             value);
        error_hint(error, "Give --decimal-comma for numbers such as 1.234,5, or --decimal-point "
                          "for 1,234.5.");
    }
    return error_detail(error, "It is in column \"%s\".", column);
}

/*
 * 1.234 is how the server itself writes a fraction. It is in doubt where the column would round it,
 * and in a file without commas between fields, which is how files with decimal commas are saved.
 */
static bool read_values(struct pass *pass, struct record *row, shardring_error **error)
{
    const struct load *load = pass->load;

    for (size_t field = 0; field < row->count; field++) {
        const struct notation *notation = &load->notations[field];
        char *text = record_text(row, field);
        const enum reading reading = notation_read(notation, text, &row->fields[field].length);

        if (!text[strspn(text, " ")] && load_takes_field(load, field))
            row->fields[field].null |=
                result_bool(load->columns, load->column_of[field], COLUMN_NEVER_BLANK);
        if (reading >= READING_NEEDS_MARK)
            return refuse_value(load, row, field, reading, error);
        pass->has_point |= reading == READING_POINT;
        if (reading == READING_POINT_OR_GROUP && !pass->doubt &&
            (load->header.delimiter != ',' || notation->decimals < 3)) {
            refuse_value(load, row, field, reading, &pass->doubt);
            error_context(&pass->doubt, "line %" PRId64, row->line);
        }
    }
    return true;
}

static bool check_fields(const struct load *load, const struct record *row, shardring_error **error)
{
    if (row->count != load->field_count) {
        fail(error, SHARDRING_MISUSE, "the header has %zu fields, and this row has %zu",
             load->field_count, row->count);
        return error_hint(error, "Give every field, and put quotes round a value that holds the "
                                 "delimiter.");
    }
    for (size_t field = 0; field < row->count; field++)
        if (load->column_of[field] == NO_COLUMN && !row->fields[field].null)
            return fail(error, SHARDRING_MISUSE, "field %zu has a value, but no name in the header",
                        field + 1);
    return true;
}

static bool find_shard(const struct load *load, const struct record *row, uint32_t *shard,
                       shardring_error **error)
{
    const struct field *field = &row->fields[load->key_field];
    shardring_key key;

    if (field->null)
        return fail(error, SHARDRING_MISUSE, "the key \"%s\" is empty", load->table->key);
    if (!key_parse(load->table->kind, record_text(row, load->key_field), field->length, &key,
                   error))
        return false;
    *shard = ring_lookup(load->map->ring, key.token);
    return true;
}

/* A spreadsheet saves an empty row as its delimiters alone, and so does COPY a row of NULLs. */
static bool is_blank(const struct load *load, const struct record *record)
{
    if (record->count == 1 && load->field_count > 1)
        return strspn(record->text, " \t") == record->fields[0].length;
    for (size_t i = 0; i < record->count; i++)
        if (!record->fields[i].null)
            return false;
    return load->needs_value || record->count != load->field_count;
}

static bool take_record(void *context, struct record *record, shardring_error **error)
{
    struct pass *pass = context;
    const struct load *load = pass->load;
    uint32_t shard = 0;

    if (is_blank(load, record))
        return true;
    if (!check_fields(load, record, error) || !read_values(pass, record, error) ||
        (load->table->role == TABLE_SHARDED && !find_shard(load, record, &shard, error)))
        return error_context(error, "line %" PRId64, record->line);
    return pass->take(pass->context, record, shard, error);
}

bool load_read(struct load *load, row_callback *take, void *context, shardring_error **error)
{
    struct pass pass = {load, take, context, false, NULL};
    bool done =
        source_start(load->source, error) &&
        (load->notations || (load_read_header(load, error) && learn_notations(load, error))) &&
        read_records(load->source, load->header, take_record, &pass, error);

    if (done && pass.doubt && !pass.has_point)
        done = error_repeat(error, pass.doubt);
    error_clear(&pass.doubt);
    return done;
}
