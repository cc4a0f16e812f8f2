/* CSV through libcsv, with line numbers and with errors that name their cause. */
#include "tools/shardctl/records.h"

#include <csv.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { BLOCK_BYTES = 64 * 1024, MAX_RECORD_MB = 256 };

struct reader {
    struct csv_parser parser;
    struct record record;
    size_t text_room, field_room;
    bool after_return; /* the last line ended with CR, to which an LF may belong */
    bool has_header, failed;
    record_callback *take;
    void *context;
    shardring_error **error;
};

/* Spaces round a column's name mean nothing, but in a value they are data, as they are to COPY. */
static int is_header_space(unsigned char character)
{
    return character == ' ';
}

static int is_value_space(unsigned char character)
{
    (void)character;
    return false;
}

static void end_field(void *text, size_t length, void *context)
{
    struct reader *reader = context;
    struct record *record = &reader->record;

    if (record->size + length >= reader->text_room) {
        reader->text_room = 2 * (record->size + length + 1);
        record->text = must(realloc(record->text, reader->text_room));
    }
    if (record->count == reader->field_room) {
        reader->field_room = 2 * reader->field_room + 16;
        record->fields =
            must(reallocarray(record->fields, reader->field_room, sizeof *record->fields));
    }
    record->fields[record->count++] = (struct field){record->size, length, !text};
    if (text)
        memcpy(record->text + record->size, text, length);
    record->size += length;
    record->text[record->size++] = '\0';
}

/* A spreadsheet saves an empty row as its delimiters alone. */
static bool is_blank(const struct record *record)
{
    for (size_t i = 0; i < record->count; i++)
        if (!record->fields[i].null)
            return false;
    return true;
}

static void end_record(int terminator, void *context)
{
    struct reader *reader = context;
    struct record *record = &reader->record;

    if (!reader->failed && !is_blank(record)) {
        reader->failed = !reader->take(reader->context, record, reader->error);
        reader->has_header = true;
        csv_set_space_func(&reader->parser, is_value_space);
    }
    for (size_t i = 0; i < record->size; i++)
        record->line += record->text[i] == '\n';
    record->line += !(terminator == '\n' && reader->after_return && record->count == 0);
    reader->after_return = terminator == '\r';
    record->size = record->count = 0;
}

/* `start` is the file's first block, with a NUL after it. */
static bool check_form(const char *start, size_t size, char delimiter, shardring_error **error)
{
    if (size >= 2 && (memchr(start, '\0', 2) || memcmp(start, "\xff\xfe", 2) == 0 ||
                      memcmp(start, "\xfe\xff", 2) == 0)) {
        fail(error, SHARDRING_MISUSE, "the file is in UTF-16, not UTF-8");
        return error_hint(error, "Save it as UTF-8, or convert it: iconv -f UTF-16 -t UTF-8");
    }

    const char *header = start + strspn(start, "\r\n");
    const size_t length = strcspn(header, "\r\n"), other = strcspn(header, ",;\t|");
    if (other >= length || memchr(header, delimiter, length))
        return true;

    const char *name = header[other] == '\t' ? "tab" : (const char[]){header[other], '\0'};
    fail(error, SHARDRING_MISUSE, "the header's fields are separated by '%s'", name);
    return error_hint(error, "Give --delimiter '%s'.", name);
}

static bool fail_quoting(const struct reader *reader, const char *flaw)
{
    fail(reader->error, SHARDRING_MISUSE, "line %" PRId64 ": field %zu %s", reader->record.line,
         reader->record.count + 1, flaw);
    return error_hint(reader->error, "Quotes go round a whole field, and one inside is doubled.");
}

static bool parse(struct reader *reader, const char *bytes, size_t size)
{
    const size_t parsed = csv_parse(&reader->parser, bytes, size, end_field, end_record, reader);

    if (reader->failed)
        return false;
    must_succeed(csv_error(&reader->parser) != CSV_ENOMEM);
    if (parsed < size)
        return fail_quoting(reader, "has a stray quote");
    if (csv_get_buffer_size(&reader->parser) >> 20 <= MAX_RECORD_MB &&
        reader->record.size >> 20 <= MAX_RECORD_MB)
        return true;
    fail(reader->error, SHARDRING_MISUSE, "line %" PRId64 ": the row is longer than %d MB",
         reader->record.line, MAX_RECORD_MB);
    return error_hint(reader->error, "Look for a quote that is never closed.");
}

static bool read_blocks(struct reader *reader, FILE *file, char delimiter)
{
    char block[BLOCK_BYTES + 1] = "";
    size_t size = fread(block, 1, BLOCK_BYTES, file);
    size_t start = strncmp(block, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;

    if (!check_form(block + start, size - start, delimiter, reader->error))
        return false;
    for (; size > 0 && !ferror(file); size = fread(block, 1, BLOCK_BYTES, file), start = 0)
        if (!parse(reader, block + start, size - start))
            return false;
    if (ferror(file))
        return fail(reader->error, SHARDRING_MISUSE, "cannot read the file: %s", strerror(errno));
    if (csv_fini(&reader->parser, end_field, end_record, reader) != 0)
        return fail_quoting(reader, "has a quote that is never closed");
    if (reader->has_header)
        return !reader->failed;
    fail(reader->error, SHARDRING_MISUSE, "the file is empty");
    return error_hint(reader->error, "Its first line must name the columns.");
}

bool read_records(FILE *file, char delimiter, record_callback *take, void *context,
                  shardring_error **error)
{
    struct reader reader = {.record.line = 1, .take = take, .context = context, .error = error};

    csv_init(&reader.parser, CSV_STRICT | CSV_STRICT_FINI | CSV_REPALL_NL | CSV_EMPTY_IS_NULL);
    csv_set_delim(&reader.parser, (unsigned char)delimiter);
    csv_set_space_func(&reader.parser, is_header_space);
    csv_set_blk_size(&reader.parser, BLOCK_BYTES);

    const bool done = read_blocks(&reader, file, delimiter);
    csv_free(&reader.parser);
    free(reader.record.text);
    free(reader.record.fields);
    return done;
}
