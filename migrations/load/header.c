/* The header of a load's file: finding its line and its delimiter, and matching it to the table. */
#include "migrations/load/internal.h"

#include <inttypes.h>
#include <string.h>
#include <strings.h>

#include "router/map/token.h"

enum { MAX_TITLE_LINES = 50 };

static bool fail_unknown(const struct load *load, const char *name, shardring_error **error)
{
    struct lines names = {.separator = ", "};

    for (size_t column = 0; column < load->column_count; column++)
        lines_add(&names, "%s", load->columns[column].name);
    fail(error, SHARDRING_MISUSE, "table %s has no column \"%.63s\"", load->table->name, name);
    error_detail(error, "Its columns are: %s.", lines_finish(&names, load->write.arena));
    return error_hint(error, "The file's first line must name the columns.");
}

/* An exact match wins, since a table may have columns that differ only in case. */
static bool find_column(const struct load *load, const char *name, struct load_column **found,
                        shardring_error **error)
{
    int matches = 0;

    for (size_t column = 0; column < load->column_count; column++) {
        const char *candidate = load->columns[column].name;

        if (strcasecmp(candidate, name) != 0)
            continue;
        *found = &load->columns[column];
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
        if (strcmp(load->fields[load->key_field]->name, load->table->key) == 0)
            return true;
    fail(error, SHARDRING_MISUSE, "the header lacks the key column \"%s\"", load->table->key);
    return error_hint(error, "Add that column: a row's key decides its shard.");
}

static bool match_fields(void *context, struct record *header, shardring_error **error)
{
    struct load *load = context;

    load->field_count = header->count;
    load->fields =
        (struct load_column **)arena_array(load->write.arena, header->count, sizeof *load->fields);
    for (size_t field = 0; field < header->count; field++) {
        const char *name = record_text(header, field);
        bool done = true;

        load->fields[field] = &load->columns[load->column_count];
        if (*name)
            done = find_column(load, name, &load->fields[field], error);
        for (size_t earlier = 0; done && *name && earlier < field; earlier++)
            if (load->fields[earlier] == load->fields[field])
                done = fail(error, SHARDRING_MISUSE, "the header names \"%s\" twice", name);
        if (!done)
            return error_context(error, "line %" PRId64, header->line);
    }
    return load->table->role != TABLE_SHARDED || find_key(load, error) ||
           error_context(error, "line %" PRId64, header->line);
}

/* How well a line, split at one delimiter, serves as the header. */
struct candidate {
    const struct load *load;
    struct record_place place;
    size_t known, unknown; /* names */
};

static bool count_names(void *context, struct record *names, shardring_error **error)
{
    struct candidate *candidate = context;
    const struct load *load = candidate->load;

    (void)error;
    for (size_t field = 0; field < names->count; field++) {
        const char *name = record_text(names, field);
        bool known = false;

        for (size_t column = 0; *name && !known && column < load->column_count; column++)
            known = strcasecmp(load->columns[column].name, name) == 0;
        candidate->known += known;
        candidate->unknown += *name && !known;
    }
    return true;
}

static struct candidate try_split(const struct load *load, struct record_place place)
{
    struct candidate candidate = {load, place, 0, 0};

    if (!records_read_names(load->file, place, count_names, &candidate, NULL))
        candidate.unknown = 1;
    return candidate;
}

/*
 * The delimiter that yields the most names of columns, or else the most fields. Spaces around names
 * are dropped, unless the columns have them too.
 */
static struct candidate try_line(const struct load *load, struct record_place place,
                                 const char *delimiters)
{
    struct candidate best = {0};

    for (; *delimiters; delimiters++) {
        const struct candidate exact =
            try_split(load, (struct record_place){place.offset, place.line, *delimiters, true});
        const struct candidate next =
            exact.unknown == 0 ? exact
                               : try_split(load, (struct record_place){place.offset, place.line,
                                                                       *delimiters, false});

        if (!best.load || next.known > best.known ||
            (next.known == best.known && next.unknown > best.unknown && best.known == 0))
            best = next;
    }
    return best;
}

static void skip_line(const struct text_file *file, struct record_place *place)
{
    const char *text = file->text + place->offset, *end = file->text + file->size;

    while (text < end && *text != '\r' && *text != '\n')
        text++;
    text += end - text >= 2 && text[0] == '\r' && text[1] == '\n' ? 2 : text < end;
    place->offset = (size_t)(text - file->text);
    place->line++;
}

/*
 * The first line that has nothing but names of columns. A lone name is a title if the next line has
 * several. With no such line, the nearest to it, so that the error is about the right one.
 */
static struct candidate find_header(const struct load *load)
{
    const struct text_file *file = load->file;
    char delimiters[] = ",;\t|", given = load->delimiter;
    struct candidate best = {0};
    int tried = 0;

    /* Only a header of one name leaves the choice to this order. */
    if (load->decimal_mark == ',')
        strcpy(delimiters, ";,\t|");
    if (!given && file->size > strlen("sep=") && strncasecmp(file->text, "sep=", 4) == 0 &&
        !strchr("\"\r\n ", file->text[4]))
        given = file->text[4];
    if (given)
        snprintf(delimiters, sizeof delimiters, "%c", given);

    for (struct record_place place = {.line = 1};
         place.offset < file->size && tried <= MAX_TITLE_LINES; skip_line(file, &place)) {
        if (strchr("\r\n", file->text[place.offset]))
            continue;

        const struct candidate next = try_line(load, place, delimiters);
        const bool clean = next.known > 0 && next.unknown == 0;

        if (best.known == 1 && best.unknown == 0)
            return clean && next.known > 1 ? next : best;
        if (clean && next.known > 1)
            return next;
        if (best.known + best.unknown == 0 || next.known > best.known)
            best = next;
        tried++;
    }
    return best;
}

struct titles {
    struct load *load;
    int64_t row; /* the line of one that looks like a row, or 0 */
};

/* A row that stands above the header, as after sorting a file, must not be taken for a title. */
static bool check_title(void *context, struct record *title, shardring_error **error)
{
    struct titles *titles = context;
    struct load *load = titles->load;
    size_t values = 0;
    shardring_key key;

    (void)error;
    for (size_t field = 0; field < title->count; field++)
        values += title->fields[field].length > 0;
    load->has_title |= values > 0;
    if (title->count != load->field_count || values == 0)
        return true;

    const bool is_row =
        load->table->role == TABLE_SHARDED && load->table->kind != SHARDRING_KEY_TEXT
            ? key_parse(load->table->kind, record_text(title, load->key_field),
                        title->fields[load->key_field].length, &key, NULL)
            : values > 1;
    if (is_row)
        titles->row = title->line;
    return true;
}

bool header_read(struct load *load, shardring_error **error)
{
    const struct candidate header = find_header(load);
    struct titles titles = {load, 0};

    if (header.known + header.unknown == 0 && load->file->invalid)
        return text_file_refuse(load->file, error);
    if (header.known + header.unknown == 0 && load->file->last) {
        fail(error, SHARDRING_MISUSE, "the file is empty");
        return error_hint(error, "Its first line must name the columns.");
    }
    load->header =
        header.load ? header.place : (struct record_place){load->file->size, 1, ',', false};
    if (!records_read_names(load->file, load->header, match_fields, load, error))
        return load->file->invalid && header.known == 0 ? text_file_refuse(load->file, error)
                                                        : false;

    for (struct record_place place = {0, 1, load->header.delimiter, false};
         place.offset < load->header.offset; skip_line(load->file, &place))
        if (!strchr("\r\n", load->file->text[place.offset]) &&
            !records_read_names(load->file, place, check_title, &titles, NULL))
            load->has_title = true;
    if (!titles.row)
        return true;
    fail(error, SHARDRING_MISUSE,
         "line %" PRId64 " looks like a row, but the header is line %" PRId64, titles.row,
         load->header.line);
    return error_hint(error, "Move that line below the header, or delete it if it is a title.");
}
