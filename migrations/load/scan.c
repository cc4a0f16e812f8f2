/* The rows of a load's file: checking their values, and finding each one's shard. */
#include "migrations/load/internal.h"

#include <inttypes.h>
#include <string.h>

#include "router/map/token.h"

enum { QUOTED_BYTES = 60 };

struct scan {
    struct load *load;
    row_callback *take;
    void *context;
    bool has_point;           /* some number has shown that a point is the decimal mark */
    shardring_error *unclear; /* about the first number that needs that to be shown */
};

/* Notes what follows from the columns that the header names. */
static bool prepare_fields(struct load *load, shardring_error **error)
{
    for (size_t field = 0; field < load->field_count; field++) {
        struct load_column *column = load->fields[field];

        if (column->left_out)
            continue;
        name_list_add(&load->loaded, load->write.arena, column->quoted, 0);
        load->needs_value |= column->not_null;
        if (!loaded_ids_allow(column, error))
            return false;
    }
    return true;
}

static bool refuse_value(const struct load *load, const struct record *row, size_t field,
                         enum reading reading, shardring_error **error)
{
    const struct notation *notation = &load->fields[field]->notation;
    const char *column = load->fields[field]->name;
    const char *value = record_text(row, field);

    if (reading == READING_NEEDS_ORDER) {
        fail(error, SHARDRING_MISUSE, "the order of day, month and year in \"%.*s\" is not known",
             QUOTED_BYTES, value);
        error_hint(error,
                   "Give --date-order dmy or --date-order mdy, or write dates as 2024-03-04.");
    } else if (reading == READING_NEEDS_QUOTES) {
        fail(error, SHARDRING_MISUSE, "the server needs a decimal comma in \"%.*s\"", QUOTED_BYTES,
             value);
        error_hint(error, "Put double quotes round each amount in it.");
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
 * 1.234 is how the server itself writes a fraction. It is unclear where the column would round it,
 * and in a file without commas between fields, which is how files with decimal commas are saved.
 */
static bool read_values(struct scan *scan, struct record *row, shardring_error **error)
{
    const struct load *load = scan->load;

    for (size_t field = 0; field < row->count; field++) {
        const struct load_column *column = load->fields[field];
        char *text = record_text(row, field);
        const enum reading reading =
            notation_read(&column->notation, text, &row->fields[field].length);

        row->fields[field].null |= column->never_blank && !text[strspn(text, " ")];
        if (reading >= READING_NEEDS_MARK)
            return refuse_value(load, row, field, reading, error);
        if (column->ids && !row->fields[field].null)
            loaded_ids_note(column, text);
        scan->has_point |= reading == READING_POINT;
        if (!scan->unclear &&
            (reading == READING_ROUNDED_OR_GROUP ||
             (reading == READING_POINT_OR_GROUP && load->header.delimiter != ','))) {
            refuse_value(load, row, field, reading, &scan->unclear);
            error_context(&scan->unclear, "line %" PRId64, row->line);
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
        if (!*load->fields[field]->name && !row->fields[field].null)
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
    struct scan *scan = context;
    const struct load *load = scan->load;
    uint32_t shard = 0;

    if (is_blank(load, record))
        return true;
    if (!check_fields(load, record, error) || !read_values(scan, record, error) ||
        (load->table->role == TABLE_SHARDED && !find_shard(load, record, &shard, error)))
        return error_context(error, "line %" PRId64, record->line);
    return scan->take(scan->context, record, shard, error);
}

bool scan_rows(struct load *load, row_callback *take, void *context, shardring_error **error)
{
    struct scan scan = {load, take, context, false, NULL};
    bool done = text_file_start(load->file, error) &&
                (load->fields || (header_read(load, error) && prepare_fields(load, error))) &&
                records_read(load->file, load->header, take_record, &scan, error);

    if (done && scan.unclear && !scan.has_point)
        done = error_repeat(error, scan.unclear);
    error_clear(&scan.unclear);
    return done;
}
