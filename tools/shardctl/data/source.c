/* Reading a file through iconv, and keeping a copy if it is a pipe. */
#include "tools/shardctl/data/source.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

static bool open_converter(struct source *source, shardring_error **error)
{
    const char *name = source->encoding;
    char code_page[sizeof "CP1252"];

    /* PostgreSQL's names for the Windows code pages. */
    if (strncasecmp(name, "WIN", 3) == 0 && isdigit((unsigned char)name[3]) && strlen(name) <= 7) {
        snprintf(code_page, sizeof code_page, "CP%.4s", name + 3);
        name = code_page;
    }
    /* To iconv, no name means the locale's, and a slash can ask it to drop characters. */
    if (*name && !strchr(name, '/') &&
        (intptr_t)(source->converter = iconv_open("UTF-8", name)) != -1)
        return true;
    source->converter = NULL;
    fail(error, SHARDRING_MISUSE, "there is no encoding \"%s\"", source->encoding);
    return error_hint(error, "Give a name such as WINDOWS-1252, LATIN1 or UTF-16. `iconv -l` "
                             "lists all.");
}

struct source *source_open(const char *path, const char *encoding, shardring_error **error)
{
    struct source *source = must(calloc(1, sizeof *source));

    source->encoding = encoding;
    if (open_converter(source, error)) {
        source->file = strcmp(path, "-") == 0 ? stdin : fopen(path, "re");
        if (source->file && (ftell(source->file) == 0 || (source->copy = tmpfile())))
            return source;
        fail(error, SHARDRING_MISUSE, "cannot read \"%s\": %s", path, strerror(errno));
    }
    source_close(source);
    return NULL;
}

void source_close(struct source *source)
{
    if (source->converter)
        iconv_close(source->converter);
    if (source->file)
        fclose(source->file);
    if (source->copy)
        fclose(source->copy);
    free(source);
}

bool source_start(struct source *source, shardring_error **error)
{
    static const char byte_order_mark[] = {'\xef', '\xbb', '\xbf'};

    if (source->copy && ftell(source->copy) > 0) {
        fclose(source->file);
        source->file = source->copy;
        source->copy = NULL;
    }
    if (!source->copy && fseek(source->file, 0, SEEK_SET) != 0)
        return fail(error, SHARDRING_MISUSE, "cannot read the file again: %s", strerror(errno));
    iconv(source->converter, NULL, NULL, NULL, NULL);
    source->pending = 0;
    if (!source_next(source, error))
        return false;
    if (source->size >= sizeof byte_order_mark &&
        memcmp(source->text, byte_order_mark, sizeof byte_order_mark) == 0) {
        source->size -= sizeof byte_order_mark;
        memmove(source->text, source->text + sizeof byte_order_mark, source->size);
    }
    return true;
}

bool source_next(struct source *source, shardring_error **error)
{
    char *in = source->raw, *out = source->text;
    size_t room = sizeof source->text;
    const size_t got =
        fread(in + source->pending, 1, sizeof source->raw - source->pending, source->file);

    if (ferror(source->file))
        return fail(error, SHARDRING_MISUSE, "cannot read the file: %s", strerror(errno));
    if (source->copy && fwrite(in + source->pending, 1, got, source->copy) != got)
        return fail(error, SHARDRING_MISUSE, "cannot copy the input to /tmp: %s", strerror(errno));
    source->pending += got;

    const bool whole = iconv(source->converter, &in, &source->pending, &out, &room) != (size_t)-1;
    const bool bad = !whole && (errno == EILSEQ || (errno == EINVAL && feof(source->file)));
    const char *nul = memchr(source->text, '\0', (size_t)(out - source->text));

    memmove(source->raw, in, source->pending);
    source->size = (size_t)((nul ? nul : out) - source->text);
    source->invalid = bad || nul;
    source->last = source->invalid || (whole && feof(source->file));
    return true;
}

bool source_refuse(const struct source *source, shardring_error **error)
{
    fail(error, SHARDRING_MISUSE, "the file is not text in %s", source->encoding);
    return error_hint(error, "Name its encoding, as in --encoding WINDOWS-1252 or --encoding "
                             "UTF-16. No value can hold a NUL.");
}
