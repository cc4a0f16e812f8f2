/* The file of a load: matching its header to the table, and finding each row's shard. */
#include "tools/shardctl/load.h"

#include <inttypes.h>
#include <string.h>
#include <strings.h>

#include "router/token.h"

struct pass {
    struct load *load;
    bool (*start)(void *, shardring_error **);
    row_callback *take;
    void *context;
    bool past_header;
};

const char *load_column_name(const struct load *load, size_t field, int spelling)
{
    return load->column_of[field] == NO_COLUMN
               ? ""
               : PQgetvalue(load->columns, load->column_of[field], spelling);
}

bool load_takes_field(const struct load *load, size_t field)
{
    return load->column_of[field] != NO_COLUMN &&
           !result_bool(load->columns, load->column_of[field], COLUMN_GENERATED);
}

static bool fail_unknown(const struct load *load, const char *name, shardring_error **error)
{
    struct lines names = {.separator = ", "};

    for (int column = 0; column < PQntuples(load->columns); column++)
        lines_add(&names, "%s", PQgetvalue(load->columns, column, COLUMN_NAME));
    fail(error, SHARDRING_MISUSE, "table %s has no column \"%.63s\"", load->table->name, name);
    error_detail(error, "Its columns are: %s.", lines_finish(&names, &load->invocation->arena));
    return error_hint(error, "The file's first line must name the columns.");
}

/* An exact match wins, since a table may have columns that differ only in case. */
static bool find_column(const struct load *load, const char *name, int *found,
                        shardring_error **error)
{
    int matches = 0;

    for (int column = 0; column < PQntuples(load->columns); column++) {
        const char *candidate = PQgetvalue(load->columns, column, COLUMN_NAME);

        if (strcasecmp(candidate, name) != 0)
            continue;
        *found = column;
        matches++;
        if (strcmp(candidate, name) == 0)
            return true;
    }
    if (matches <= 1)
        return matches == 1 || fail_unknown(load, name, error);
    fail(error, SHARDRING_MISUSE, "\"%s\" could mean several columns", name);
    return error_hint(error, "Write it in the letter case of the one that you mean.");
}

static bool find_key(struct load *load, shardring_error **error)
{
    for (load->key_field = 0; load->key_field < load->field_count; load->key_field++)
        if (strcmp(load_column_name(load, load->key_field, COLUMN_NAME), load->table->key) == 0)
            return true;
    fail(error, SHARDRING_MISUSE, "the header lacks the key column \"%s\"", load->table->key);
    return error_hint(error, "Add that column: a row's key decides its shard.");
}

static bool read_header(struct load *load, const struct record *header, shardring_error **error)
{
    load->field_count = header->count;
    load->column_of = arena_array(&load->invocation->arena, header->count, sizeof(int));
    for (size_t field = 0; field < header->count; field++) {
        const char *name = record_text(header, field);

        load->column_of[field] = NO_COLUMN;
        if (*name && !find_column(load, name, &load->column_of[field], error))
            return false;
        for (size_t earlier = 0; *name && earlier < field; earlier++)
            if (load->column_of[earlier] == load->column_of[field])
                return fail(error, SHARDRING_MISUSE, "the header names \"%s\" twice", name);
    }
    return load->table->role != TABLE_SHARDED || find_key(load, error);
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
    *shard = ring_lookup(load->invocation->cluster->map->ring, key.token);
    return true;
}

static bool take_record(void *context, const struct record *record, shardring_error **error)
{
    struct pass *pass = context;
    struct load *load = pass->load;
    uint32_t shard = 0;

    if (!pass->past_header) {
        pass->past_header = true;
        if (!read_header(load, record, error))
            return error_context(error, "line %" PRId64, record->line);
        return !pass->start || pass->start(pass->context, error);
    }
    if (record->count == 1 && load->field_count > 1 &&
        strspn(record->text, " \t") == record->fields[0].length)
        return true;
    if (!check_fields(load, record, error) ||
        (load->table->role == TABLE_SHARDED && !find_shard(load, record, &shard, error)))
        return error_context(error, "line %" PRId64, record->line);
    return pass->take(pass->context, record, shard, error);
}

bool load_read(struct load *load, bool (*start)(void *, shardring_error **), row_callback *take,
               void *context, shardring_error **error)
{
    struct pass pass = {load, start, take, context, false};

    return (fseek(load->file, 0, SEEK_SET) == 0 ||
            fail(error, SHARDRING_MISUSE, "cannot read the file from its start")) &&
           read_records(load->file, load->delimiter, take_record, &pass, error);
}
