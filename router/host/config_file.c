/*
 * Reading the INI file through inih.
 *
 * Left alone, inih cuts a long line in two, joins an indented line to the one before, and ignores
 * what follows a section's name, all in silence. Its switches for these are globals, which belong
 * to the application, so it is handed only lines that it reads correctly.
 */
#include "router/host/config.h"

#include <ctype.h>
#include <errno.h>
#include <ini.h>
#include <stdlib.h>
#include <string.h>

#include "router/base/conninfo.h"
#include "router/base/text.h"

enum { MAX_FILE_BYTES = 4 << 20 };

struct reader {
    struct config *config;
    FILE *file;
    size_t bytes_read;
    char buffer[1024];
    char *line; /* the current one, trimmed, in the buffer */
    int number;
    shardring_error *error;
};

static char *trim(char *text)
{
    size_t length = strlen(text);

    while (length > 0 && isspace((unsigned char)text[length - 1]))
        text[--length] = '\0';
    return text + strspn(text, " \t");
}

static bool is_comment_or_blank(const char *text)
{
    return strchr(";#", text[strspn(text, " \t")]) != NULL;
}

static bool check_line(const char *line, int room, shardring_error **error)
{
    const char *bracket = line[0] == '[' ? strchr(line, ']') : NULL;

    if (bracket && !is_comment_or_blank(bracket + 1))
        return fail(error, SHARDRING_MISUSE, "there is text after the section's name");
    if (strstr(line, "\xC2\xA0"))
        return fail(error, SHARDRING_MISUSE, "the line has a no-break space; type a plain one");
    if (strlen(line) < (size_t)room)
        return true;
    fail(error, SHARDRING_MISUSE, "the line is too long: the limit is %d bytes", room - 1);
    return error_hint(error, "Put a long DSN in a libpq service file, and write service=NAME.");
}

/* Reads a line less its indentation, or as much as fills the buffer. Of a comment it keeps none. */
static bool read_line(struct reader *reader)
{
    static const char byte_order_mark[] = "\xEF\xBB\xBF";
    size_t length = 0;
    bool comment = false;
    int byte = 0, last = 0;

    for (; length < sizeof reader->buffer - 1 && (byte = getc(reader->file)) != EOF; last = byte) {
        if (++reader->bytes_read > MAX_FILE_BYTES)
            return fail(&reader->error, SHARDRING_MISUSE,
                        "the file is too long: the limit is %d MB", MAX_FILE_BYTES >> 20);
        if (byte == '\n')
            break;
        if (byte == '\0' || (last == '\r' && !isspace(byte)))
            return fail(&reader->error, SHARDRING_MISUSE,
                        "the file is not UTF-8 with LF or CRLF line ends");
        comment = comment || (length == 0 && strchr(";#", byte));
        if (!comment && (length > 0 || !isspace(byte)))
            reader->buffer[length++] = (char)byte;
        if (length == strlen(byte_order_mark) && !memcmp(reader->buffer, byte_order_mark, length))
            length = 0;
    }
    if (ferror(reader->file))
        return fail(&reader->error, errno == ENOMEM ? SHARDRING_NO_MEMORY : SHARDRING_MISUSE,
                    "cannot read the file: %s", strerror(errno));
    reader->buffer[length] = '\0';
    reader->line = length < sizeof reader->buffer - 1 ? trim(reader->buffer) : reader->buffer;
    return byte != EOF || length > 0;
}

static char *next_line(char *line, int size, void *context)
{
    struct reader *reader = context;

    if (reader->error)
        return NULL;
    reader->number++;
    if (!read_line(reader))
        return NULL;
    /* inih takes a line that fills its buffer for the start of a longer one. */
    if (!check_line(reader->line, size - 1, &reader->error))
        return NULL;
    return memcpy(line, reader->line, strlen(reader->line) + 1);
}

/* What the line has between quotes, where a semicolon starts no comment; else `value` itself. */
static const char *unquote(char *line, const char *value)
{
    if (value[0] != '"' && value[0] != '\'')
        return value;

    char *open = strchr(line + strcspn(line, "=:"), value[0]);
    for (char *close = strchr(open + 1, *open); close; close = strchr(close + 1, *open)) {
        if (is_comment_or_blank(close + 1)) {
            *close = '\0';
            return open + 1;
        }
    }
    return value;
}

static int take_setting(void *context, const char *section, const char *name, const char *value)
{
    struct reader *reader = context;
    const char *bare = value ? value : "", *meant = unquote(reader->line, bare);

    if (meant == bare && (strstr(bare, " #") || strstr(bare, "\t#"))) {
        fail(&reader->error, SHARDRING_MISUSE, "# could start a comment or be part of the value");
        return error_hint(&reader->error, "Start a comment with ; or put the value in quotes.");
    }

    char *heading = strdup(section);
    const bool ok = heading ? config_set(reader->config, trim(heading), name, meant, &reader->error)
                            : fail_no_memory(&reader->error);
    free(heading);
    return ok;
}

/* A relative path in the file starts from the file, wherever the program runs. */
static bool anchor_catalog(struct config *config, const char *path)
{
    const char *slash = strrchr(path, '/');

    if (!config->catalog || config->catalog[0] == '/' || !slash)
        return true;

    char *anchored = text_format("%.*s/%s", (int)(slash - path), path, config->catalog);
    free(config->catalog);
    config->catalog = anchored;
    return anchored != NULL;
}

bool config_read_file(struct config *config, const char *path, shardring_error **error)
{
    struct reader reader = {.config = config, .file = fopen(path, "re")};

    if (!reader.file)
        return fail(error, SHARDRING_MISUSE, "cannot read settings from \"%s\": %s",
                    conninfo_is_dsn(path) ? "..." : path, strerror(errno));

    const int bad_line = ini_parse_stream(next_line, &reader, take_setting, &reader);
    fclose(reader.file);

    if (bad_line > 0 && (!reader.error || bad_line < reader.number)) {
        reader.number = bad_line;
        fail(&reader.error, SHARDRING_MISUSE, "expected [section] or name = value");
    }
    if (reader.error) {
        error_context(&reader.error, "\"%s\", line %d", path, reader.number);
        return error_pass(error, reader.error);
    }
    return (bad_line == 0 && anchor_catalog(config, path)) || fail_no_memory(error);
}
