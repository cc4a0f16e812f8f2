/* CSV through libcsv, with line numbers and with errors that name their cause. */
#include "migrations/load/records.h"

#include <csv.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_RECORD_MB = 256, MAX_FIELDS = 16384 };

struct reader {
    struct csv_parser parser;
    struct record record;
    size_t text_room, field_room;
    bool after_return; /* the last line ended with CR, to which an LF may belong */
    bool past_header, failed;
    record_callback *take; /* or NULL, to pass over a record */
    void *context;
    shardring_error **error;
};

/* Spaces around a name may be padding, but in a value they are data, as they are to COPY. */
static int is_header_space(unsigned char character)
{
    return character == ' ';
}

static int is_value_space(unsigned char character)
{
    (void)character;
    return false;
}

static bool fail_size(struct reader *reader, const char *excess)
{
    reader->failed = true;
    fail(reader->error, SHARDRING_MISUSE, "line %" PRId64 ": the row %s", reader->record.line,
         excess);
    error_detail(reader->error, "A row has at most %d MB and %d fields.", MAX_RECORD_MB,
                 MAX_FIELDS);
    return error_hint(reader->error,
                      "Look for missing line ends, or a quote that is never closed.");
}

static bool fail_quoting(const struct reader *reader, const char *flaw)
{
    fail(reader->error, SHARDRING_MISUSE, "line %" PRId64 ": field %zu %s", reader->record.line,
         reader->record.count + 1, flaw);
    return error_hint(reader->error, "Quotes go round a whole field, and one inside is doubled.");
}

static bool make_room(struct reader *reader, size_t length)
{
    struct record *record = &reader->record;

    if (record->count == MAX_FIELDS)
        return fail_size(reader, "has too many fields");
    if (record->count == reader->field_room) {
        reader->field_room = 2 * reader->field_room + 16;
        record->fields =
            must(reallocarray(record->fields, reader->field_room, sizeof *record->fields));
    }
    if (record->size + length >= reader->text_room) {
        reader->text_room = record->size + length + TEXT_FILE_BLOCK_BYTES;

        char *text = realloc(record->text, reader->text_room);
        if (!text)
            return fail_size(reader, "does not fit in memory");
        record->text = text;
    }
    return true;
}

static void end_field(void *text, size_t length, void *context)
{
    struct reader *reader = context;
    struct record *record = &reader->record;

    if (reader->failed || !make_room(reader, length))
        return;
    record->fields[record->count++] = (struct field){record->size, length, !text};
    if (text)
        memcpy(record->text + record->size, text, length);
    record->size += length;
    record->text[record->size++] = '\0';
}

static void end_record(int terminator, void *context)
{
    struct reader *reader = context;
    struct record *record = &reader->record;
    const bool ended_before = terminator == '\n' && reader->after_return && record->count == 0;
    int64_t lines = 1;

    reader->after_return = terminator == '\r';
    if (ended_before)
        return;
    if (record->count == 0)
        end_field(NULL, 0, reader);
    if (reader->failed)
        return;
    for (const char *at = record->text, *end = at + record->size;
         (at = memchr(at, '\n', (size_t)(end - at))); at++)
        lines++;
    reader->failed = reader->take && !reader->take(reader->context, record, reader->error);
    reader->past_header = true;
    record->line += lines;
    record->size = record->count = 0;
}

static bool parse(struct reader *reader, const char *bytes, size_t size)
{
    /* libcsv grows its buffer by this much, and a fixed step would copy a long field too often. */
    csv_set_blk_size(&reader->parser,
                     TEXT_FILE_BLOCK_BYTES + csv_get_buffer_size(&reader->parser) / 8);

    const size_t parsed = csv_parse(&reader->parser, bytes, size, end_field, end_record, reader);

    if (reader->failed)
        return false;
    if (csv_error(&reader->parser) == CSV_ENOMEM)
        return fail_size(reader, "does not fit in memory");
    if (parsed < size)
        return fail_quoting(reader, "has a stray quote");
    return (csv_get_buffer_size(&reader->parser) >> 20 <= MAX_RECORD_MB &&
            reader->record.size >> 20 <= MAX_RECORD_MB) ||
           fail_size(reader, "is too long");
}

static bool parse_end(struct reader *reader, const struct text_file *file)
{
    if (file->invalid) {
        text_file_refuse(file, reader->error);
        return error_context(reader->error, "line %" PRId64, reader->record.line);
    }
    if (csv_fini(&reader->parser, end_field, end_record, reader) != 0)
        return fail_quoting(reader, "has a quote that is never closed");
    return !reader->failed;
}

/* A byte at a time, because one call of libcsv treats all spaces alike. Advances `place`. */
static bool parse_header(struct reader *reader, const struct text_file *file,
                         struct record_place *place)
{
    reader->record.line = place->line;
    csv_init(&reader->parser, CSV_STRICT | CSV_STRICT_FINI | CSV_REPALL_NL | CSV_EMPTY_IS_NULL);
    csv_set_delim(&reader->parser, (unsigned char)place->delimiter);
    csv_set_space_func(&reader->parser, place->exact ? is_value_space : is_header_space);

    while (!reader->past_header && place->offset < file->size)
        if (!parse(reader, file->text + place->offset++, 1))
            return false;
    if (reader->past_header)
        return true;
    if (file->last)
        return parse_end(reader, file);
    fail(reader->error, SHARDRING_MISUSE, "the header does not end within the first %d kB",
         TEXT_FILE_BLOCK_BYTES / 1024);
    return error_hint(reader->error, "The file's first line must name the columns.");
}

static void release(struct reader *reader)
{
    csv_free(&reader->parser);
    free(reader->record.text);
    free(reader->record.fields);
}

bool records_read_names(const struct text_file *file, struct record_place place,
                        record_callback *take, void *context, shardring_error **error)
{
    struct reader reader = {.take = take, .context = context, .error = error};
    const bool done = parse_header(&reader, file, &place);

    release(&reader);
    return done;
}

bool records_read(struct text_file *file, struct record_place header, record_callback *take,
                  void *context, shardring_error **error)
{
    struct reader reader = {.context = context, .error = error};
    bool done = parse_header(&reader, file, &header);

    reader.take = take;
    csv_set_space_func(&reader.parser, is_value_space);
    done = done && parse(&reader, file->text + header.offset, file->size - header.offset);
    while (done && !file->last)
        done = text_file_next(file, error) && parse(&reader, file->text, file->size);
    done = done && parse_end(&reader, file);
    release(&reader);
    return done;
}
