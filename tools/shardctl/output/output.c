/* Formatting for people. */
#include "tools/shardctl/output/output.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

const char *printable(struct arena *arena, const char *text)
{
    char *safe = arena_array(arena, 4 * strlen(text) + 1, 1), *out = safe;

    for (const unsigned char *in = (const unsigned char *)text; *in; in++) {
        const bool c1 = in[0] == 0xc2 && in[1] >= 0x80 && in[1] < 0xa0;

        if (c1 || *in < ' ' || *in == 0x7f)
            out += sprintf(out, "\\x%02x", c1 ? *++in : *in);
        else
            *out++ = (char)*in;
    }
    return safe;
}

void print_line(FILE *to, const char *pattern, ...)
{
    struct arena arena = {0};
    va_list arguments;

    va_start(arguments, pattern);
    fprintf(to, "%s\n", printable(&arena, format_list(&arena, pattern, arguments)));
    va_end(arguments);
    arena_free(&arena);
}

/* Later lines stand under the first, without the tab that libpq indents them with. */
static void print_labelled(FILE *to, const char *label, const char *text)
{
    for (const char *line = text; *line; label = "") {
        const size_t length = strcspn(line, "\n");

        print_line(to, "%-8s %.*s", label, (int)length, line);
        line += length + (line[length] == '\n');
        line += *line == '\t';
    }
}

static bool wants_colour(FILE *to)
{
    const char *refusal = getenv("NO_COLOR"), *terminal = getenv("TERM");

    return isatty(fileno(to)) && !(refusal && *refusal) && terminal &&
           strcmp(terminal, "dumb") != 0;
}

static void print_message(FILE *to, enum severity severity, const char *label, const char *message,
                          const char *detail, const char *hint)
{
    static const char *const colours[] = {
        [SEVERITY_PROBLEM] = "1;31", [SEVERITY_WARNING] = "1;35", [SEVERITY_NOTE] = "1;36"};

    fflush(stdout);
    if (wants_colour(to))
        fprintf(to, "\033[%sm%s\033[0m", colours[severity], label);
    else
        fputs(label, to);
    print_line(to, " %s", message);
    print_labelled(to, "DETAIL:", detail);
    print_labelled(to, "HINT:", hint);
}

void print_error(const shardring_error *error)
{
    print_message(stderr, SEVERITY_PROBLEM, "shardctl:", shardring_error_message(error),
                  shardring_error_detail(error), shardring_error_hint(error));
}

json_t *error_to_json(const shardring_error *error)
{
    return must(json_pack("{so so so}", "message", json_any_string(shardring_error_message(error)),
                          "detail", json_any_string(shardring_error_detail(error)), "hint",
                          json_any_string(shardring_error_hint(error))));
}

static const char *const severity_names[] = {"problem", "warning", "note"};

void print_findings(FILE *to, const struct findings *findings)
{
    struct arena arena = {0};

    for (int severity = SEVERITY_NOTE; severity >= SEVERITY_PROBLEM; severity--)
        for (size_t i = 0; i < findings->count; i++) {
            const struct finding *finding = &findings->items[i];

            if ((int)finding->severity != severity)
                continue;
            print_message(to, finding->severity,
                          format(&arena, "%-8s", format(&arena, "%s:", severity_names[severity])),
                          *finding->shards
                              ? format(&arena, "%s (on %s)", finding->message, finding->shards)
                              : finding->message,
                          finding->detail, finding->hint);
            fputc('\n', to);
        }
    arena_free(&arena);
}

json_t *findings_to_json(const struct findings *findings)
{
    json_t *list = json_array();

    for (size_t i = 0; i < findings->count; i++) {
        const struct finding *finding = &findings->items[i];
        json_t *item =
            json_pack("{ss so so so ss}", "severity", severity_names[finding->severity], "message",
                      json_any_string(finding->message), "detail", json_any_string(finding->detail),
                      "hint", json_any_string(finding->hint), "shards", finding->shards);

        if (*finding->kind) {
            json_object_set_new(item, "kind", json_string(finding->kind));
            json_object_set_new(item, "objects", json_loads(finding->objects, 0, NULL));
        }
        json_array_append_new(list, item);
    }
    return list;
}

bool require_no_problems(const struct findings *findings, const char *consequence,
                         shardring_error **error)
{
    const size_t problems = findings_count(findings, SEVERITY_PROBLEM);
    SCOPED_ARENA arena = {0};
    struct lines kinds = {.separator = ","};

    if (problems == 0)
        return true;
    fail(error, SHARDRING_MISUSE, "found %zu problem%s%s", problems, problems == 1 ? "" : "s",
         consequence);
    for (size_t i = 0; i < findings->count; i++)
        if (findings->items[i].severity == SEVERITY_PROBLEM && *findings->items[i].kind)
            lines_add(&kinds, "%s", findings->items[i].kind);
    return kinds.count > 0 &&
           error_hint(error, "Mend what you can. For the differences that are left: --accept %s",
                      lines_finish(&kinds, &arena));
}

void grid_add(struct grid *grid, const char *pattern, ...)
{
    va_list arguments;

    if (grid->count == grid->capacity) {
        grid->capacity = 2 * grid->capacity + 32;
        grid->cells = must(reallocarray(grid->cells, grid->capacity, sizeof *grid->cells));
    }
    va_start(arguments, pattern);
    grid->cells[grid->count++] =
        printable(&grid->arena, format_list(&grid->arena, pattern, arguments));
    va_end(arguments);
}

void grid_add_all(struct grid *grid, const char *const *cells)
{
    while (*cells)
        grid_add(grid, "%s", *cells++);
}

/* In characters. */
static int width_of(const char *text)
{
    int width = 0;

    for (; *text; text++)
        width += (*text & 0xc0) != 0x80;
    return width;
}

void grid_print(struct grid *grid, FILE *to)
{
    const size_t columns = strlen(grid->alignment);
    int *widths = arena_array(&grid->arena, columns, sizeof *widths);
    int spaces = 0; /* printed only if text follows */

    for (size_t i = 0; i < grid->count; i++)
        if (width_of(grid->cells[i]) > widths[i % columns])
            widths[i % columns] = width_of(grid->cells[i]);
    for (size_t i = 0; i < grid->count; i++) {
        const int padding = widths[i % columns] - width_of(grid->cells[i]);
        const bool right = grid->alignment[i % columns] == 'r';

        spaces += right ? padding : 0;
        if (*grid->cells[i]) {
            fprintf(to, "%*s%s", spaces, "", grid->cells[i]);
            spaces = 0;
        }
        spaces += 2 + (right ? 0 : padding);
        if ((i + 1) % columns == 0) {
            fputc('\n', to);
            spaces = 0;
        }
    }
    free(grid->cells);
    arena_free(&grid->arena);
}

const char *format_count(struct arena *arena, int64_t count)
{
    const char *tail = "";

    for (; count >= 1000; count /= 1000)
        tail = format(arena, ",%03d%s", (int)(count % 1000), tail);
    return format(arena, "%" PRId64 "%s", count, tail);
}

const char *format_bytes(struct arena *arena, int64_t bytes)
{
    static const char *const units[] = {"B", "kB", "MB", "GB", "TB", "PB"};
    double size = (double)bytes;
    size_t unit = 0;

    for (; size >= 1000 && unit + 1 < LENGTH(units); unit++)
        size /= 1024;
    return format(arena, "%.*f %s", unit > 0 && size < 100, size, units[unit]);
}

const char *format_duration(struct arena *arena, int64_t milliseconds)
{
    const int64_t seconds = (milliseconds + 500) / 1000;

    if (seconds < 10)
        return format(arena, "%.1f s", (double)milliseconds / 1000);
    if (seconds < 120)
        return format(arena, "%" PRId64 " s", seconds);
    if (seconds < 3600)
        return format(arena, "%" PRId64 " min %" PRId64 " s", seconds / 60, seconds % 60);
    return format(arena, "%" PRId64 " h %" PRId64 " min", seconds / 3600, seconds / 60 % 60);
}

const char *format_share(struct arena *arena, double fraction)
{
    if (fraction > 0 && fraction < 0.0001)
        return "<0.01%";
    return format(arena, "%.*f%%", fraction > 0 && fraction < 0.1 ? 2 : 1, 100 * fraction);
}

const char *format_some(struct arena *arena, int64_t count, const char *noun)
{
    return format(arena, "%s %s%s", format_count(arena, count), noun, count == 1 ? "" : "s");
}

double json_get_number(const json_t *object, const char *name)
{
    return json_number_value(json_object_get(object, name));
}
