/* A plan's report as one HTML page, with no script and nothing to fetch. */
#include "tools/shardctl/report/report.h"

#include <math.h>
#include <string.h>

#include "tools/shardctl/output/output.h"

enum { MOST_LISTED = 500, MOST_SPACED = 200 };

struct html {
    FILE *to;
    struct arena *arena;
    const struct page *page;
    const json_t *report, *shards;
    bool counted; /* not so for a refused plan, or a lost shard */
};

const char *html_text(struct arena *arena, const char *text)
{
    const char *in = printable(arena, text);
    char *safe = arena_array(arena, strlen(in) + 1, sizeof "&#00;"), *out = safe;

    for (; *in; in++)
        if (strchr("<>&\"'", *in))
            out += sprintf(out, "&#%d;", *in);
        else
            *out++ = *in;
    return safe;
}

/* An object's member, as HTML. */

static const char *text_in(const struct html *html, const json_t *object, const char *name)
{
    return html_text(html->arena, json_get_string(object, name));
}

static const char *share_in(const struct html *html, const json_t *object, const char *name)
{
    return html_text(html->arena, format_share(html->arena, json_get_number(object, name)));
}

static const char *count_in(const struct html *html, const json_t *object, const char *name)
{
    return html->counted ? format_count(html->arena, json_get_integer(object, name)) : "&ndash;";
}

static const char *bytes_in(const struct html *html, const json_t *object, const char *name)
{
    return html->counted ? format_bytes(html->arena, json_get_integer(object, name)) : "&ndash;";
}

static const char *seconds_in(const struct html *html, const json_t *object, const char *name)
{
    return format_duration(html->arena, llround(1000 * json_get_number(object, name)));
}

static const char *describe_state(const json_t *report)
{
    const char *state = json_get_string(report, "state");

    if (strcmp(state, "planned") == 0)
        return "A plan. Nothing had been changed when this page was written.";
    if (strcmp(state, "refused") == 0)
        return "Refused, for the problems below. Nothing was changed, and no rows were counted.";
    if (strcmp(state, "done") == 0)
        return "Done. The moves show what really moved; shards and tables are as planned.";
    return "Begun, and not finished. <code>shardctl status</code> says where it stands.";
}

static void print_figure(const struct html *html, const char *label, const char *value,
                         const char *remark)
{
    fprintf(html->to,
            "<section class=\"figure\"><small>%s</small><b>%s</b><small>%s</small></section>\n",
            label, value, remark);
}

static void print_figures(const struct html *html)
{
    const json_t *report = html->report, *time = json_object_get(report, "time");
    const json_t *most_disk = json_array_get(html->shards, 0);
    const size_t moves = json_array_size(json_object_get(report, "moves"));
    struct arena *arena = html->arena;

    FOR_EACH_ITEM(shard, html->shards)
        if (json_get_integer(shard, "disk_needed") > json_get_integer(most_disk, "disk_needed"))
            most_disk = shard;

    fputs("<div class=\"row\">\n", html->to);
    print_figure(html, "Keys that move", share_in(html, report, "moved_fraction"),
                 format(arena, "in %s", format_some(arena, (int64_t)moves, "move")));
    print_figure(html, "Rows that move", count_in(html, report, "rows"),
                 format(arena, "%s, without indexes", bytes_in(html, report, "bytes")));
    print_figure(html, "Most disk needed", bytes_in(html, most_disk, "disk_needed"),
                 json_get_integer(most_disk, "disk_needed") == 0
                     ? "on any shard"
                     : format(arena, "on %s, with indexes", text_in(html, most_disk, "name")));
    if (strcmp(json_get_string(report, "state"), "done") == 0)
        print_figure(html, "Time taken", seconds_in(html, report, "seconds_taken"),
                     format(arena, "estimated at %s: %s", seconds_in(html, time, "seconds"),
                            report_time_basis(arena, time)));
    else
        print_figure(html, "Estimated time", seconds_in(html, time, "seconds"),
                     report_time_basis(arena, time));
    if (json_is_number(json_object_get(report, "pause_seconds")))
        print_figure(html, "Expected pause",
                     format(arena, "%.0f ms", 1000 * json_get_number(report, "pause_seconds")),
                     format(arena, "at %s", report_pause_basis(arena, report)));
    fputs("</div>\n", html->to);
}

static void print_ring(const struct html *html, const char *when, const char *picture,
                       const char *count)
{
    fprintf(html->to,
            "<svg viewBox=\"-156 -156 312 312\" role=\"img\" aria-label=\"%s: the ring\">\n%s\n"
            "<text class=\"when\">%s</text><text y=\"22\">%s</text></svg>\n",
            when, picture, when,
            format_some(html->arena, json_get_integer(html->report, count), "shard"));
}

static const char *shard_label(const struct html *html, size_t index)
{
    return format(html->arena, "<i style=\"background:%s\"></i>%s", html->page->colours[index],
                  text_in(html, json_array_get(html->shards, index), "name"));
}

static void print_rings(const struct html *html)
{
    int64_t others = 0;

    fputs("<section class=\"wide\"><div class=\"rings\">\n", html->to);
    print_ring(html, "Before", html->page->before, "shards_before");
    print_ring(html, "After", html->page->after, "shards_after");
    fputs("</div><div class=\"legend\">", html->to);
    for (size_t i = 0; i < json_array_size(html->shards); i++)
        if (page_has_colour(html->page, i))
            fprintf(html->to, "<span>%s</span>", shard_label(html, i));
        else
            others++;
    if (others > 0)
        fprintf(html->to, "<span>%s in grey</span>", format_some(html->arena, others, "shard"));
    fputs("<span><i style=\"background:var(--ink)\"></i>moving ranges</span></div></section>\n",
          html->to);
}

static void print_comparison(const struct html *html, const char *label, const char *name,
                             const char *style)
{
    fprintf(html->to,
            "<div class=\"comparison\">%s<b>%s</b>"
            "<div class=\"bar%s\" style=\"width:%.2f%%\"></div></div>\n",
            label, share_in(html, html->report, name), style,
            100 * json_get_number(html->report, name));
}

static void print_comparisons(const struct html *html)
{
    const bool has_modulo = !json_is_null(json_object_get(html->report, "modulo_fraction"));

    fputs("<section><h2>How many keys move</h2>\n", html->to);
    print_comparison(html, "This plan", "moved_fraction", "");
    print_comparison(html, "Least possible", "least_fraction", " was");
    if (has_modulo)
        print_comparison(html, "With hash % N", "modulo_fraction", " was");
    fprintf(html->to,
            "<small>The least possible is what the shrinking shards must give up to reach their "
            "new shares. %s</small></section>\n",
            has_modulo ? "Hash % N is for equal shards, before and after."
                       : "Hash % N has no figure here: it moves keys only when N changes.");
}

/* Bars show bytes where there are any, and shares otherwise. */
struct scale {
    const char *noun, *before, *after;
    double most;
};

static struct scale scale_for(const json_t *shards, struct scale scale)
{
    FOR_EACH_ITEM(shard, shards)
        scale.most = fmax(scale.most, fmax(json_get_number(shard, scale.before),
                                           json_get_number(shard, scale.after)));
    return scale;
}

/* A column for each shard, where there are too many to compare in the table. */
static void print_bar_chart(const struct html *html, const struct scale *scale, const char *when,
                            const char *name)
{
    fprintf(html->to, "<small>%s of each shard %s</small><div class=\"chart%s\">", scale->noun,
            when, json_array_size(html->shards) > MOST_SPACED ? " dense" : "");
    for (size_t i = 0; i < json_array_size(html->shards); i++) {
        const json_t *shard = json_array_get(html->shards, i);

        fprintf(html->to, "<div title=\"%s\" style=\"height:%.1f%%;background:%s\"></div>",
                text_in(html, shard, "name"), 100 * json_get_number(shard, name) / scale->most,
                html->page->colours[i]);
    }
    fputs("</div>\n", html->to);
}

static void print_shard(const struct html *html, const struct scale *scale, size_t index)
{
    const json_t *shard = json_array_get(html->shards, index);
    const char *colour = html->page->colours[index];

    fprintf(html->to,
            "<tr><td>%s<td class=\"bars\">"
            "<div class=\"bar was\" style=\"width:%.1f%%;background:%s\"></div>"
            "<div class=\"bar\" style=\"width:%.1f%%;background:%s\"></div>"
            "<td><span>%s &rarr;</span> %s<td><span>%s &rarr;</span> %s"
            "<td><span>%s &rarr;</span> %s<td>%s\n",
            shard_label(html, index), 100 * json_get_number(shard, scale->before) / scale->most,
            colour, 100 * json_get_number(shard, scale->after) / scale->most, colour,
            share_in(html, shard, "share_before"), share_in(html, shard, "share_after"),
            count_in(html, shard, "rows_before"), count_in(html, shard, "rows_after"),
            bytes_in(html, shard, "bytes_before"), bytes_in(html, shard, "bytes_after"),
            json_get_integer(shard, "disk_needed") ? bytes_in(html, shard, "disk_needed") : "");
}

static void print_shards(const struct html *html)
{
    const size_t count = json_array_size(html->shards);
    struct scale scale =
        scale_for(html->shards, (struct scale){"Size", "bytes_before", "bytes_after", 0});

    if (scale.most == 0)
        scale = scale_for(html->shards, (struct scale){"Share", "share_before", "share_after", 0});
    fputs("<section><h2>Shards, before and after</h2>\n", html->to);
    if (count > PAGE_COLOURS) {
        print_bar_chart(html, &scale, "before", scale.before);
        print_bar_chart(html, &scale, "after", scale.after);
    }
    fputs("<div class=\"list\"><table><tr><th>Shard<th><th>Share of the ring<th>Rows<th>Size"
          "<th>Disk needed\n",
          html->to);
    for (size_t i = 0; i < count; i++)
        if (page_has_colour(html->page, i))
            print_shard(html, &scale, i);
    for (size_t i = 0; i < count; i++)
        if (!page_has_colour(html->page, i))
            print_shard(html, &scale, i);
    fputs("</table></div></section>\n", html->to);
}

static void print_move(const struct html *html, const json_t *move)
{
    fprintf(html->to, "<tr><td>%s &rarr; %s<td>%zu<td>%s", text_in(html, move, "source"),
            text_in(html, move, "target"), json_array_size(json_object_get(move, "ranges")),
            share_in(html, move, "fraction"));
}

static void print_table(const struct html *html, const json_t *table)
{
    fprintf(html->to, "<tr><td>%s", text_in(html, table, "name"));
}

/* `print_item` starts a row, which ends with the item's rows and bytes. */
static void print_list(const struct html *html, const char *name, const char *title,
                       const char *headings,
                       void (*print_item)(const struct html *, const json_t *))
{
    const json_t *items = json_object_get(html->report, name);
    const json_t **sorted = report_by_size(html->arena, items);
    const size_t count = json_array_size(items);

    if (count == 0)
        return;
    fprintf(html->to,
            "<section class=\"half\"><h2>%s</h2><div class=\"list\"><table>"
            "<tr>%s<th>Rows<th>Size\n",
            title, headings);
    for (size_t i = 0; i < count && i < MOST_LISTED; i++) {
        print_item(html, sorted[i]);
        fprintf(html->to, "<td>%s<td>%s\n", count_in(html, sorted[i], "rows"),
                bytes_in(html, sorted[i], "bytes"));
    }
    fputs("</table></div>", html->to);
    if (count > MOST_LISTED)
        fprintf(html->to, "<small>%zu smaller ones are left out; --json lists all.</small>",
                count - MOST_LISTED);
    fputs("</section>\n", html->to);
}

static void print_paragraph(const struct html *html, const char *label, const char *text)
{
    if (!*text)
        return;
    fprintf(html->to, "<p>%s", label);
    for (const char *line = text; *line;) {
        const size_t length = strcspn(line, "\n");

        fprintf(html->to, "%s%s", line == text ? "" : "\n",
                html_text(html->arena, format(html->arena, "%.*s", (int)length, line)));
        line += length + (line[length] == '\n');
    }
    fputs("</p>", html->to);
}

static void print_findings_section(const struct html *html)
{
    const json_t *findings = json_object_get(html->report, "findings");

    fputs("<section><h2>Findings</h2>\n", html->to);
    if (json_array_size(findings) == 0)
        fputs("<p>The preflight has nothing to report.</p>", html->to);
    for (const char *const *kind = PARAMS("problem", "warning", "note"); *kind; kind++)
        FOR_EACH_ITEM(finding, findings) {
            if (strcmp(json_get_string(finding, "severity"), *kind) != 0)
                continue;
            fprintf(html->to, "<div class=\"finding %s\"><b>%s:</b> %s", *kind, *kind,
                    text_in(html, finding, "message"));
            print_paragraph(html, "On ", json_get_string(finding, "shards"));
            print_paragraph(html, "", json_get_string(finding, "detail"));
            print_paragraph(html, "Hint: ", json_get_string(finding, "hint"));
            fputs("</div>\n", html->to);
        }
    fputs("</section>\n", html->to);
}

static void print_head(const struct html *html)
{
    const char *command = text_in(html, html->report, "command");

    fprintf(
        html->to,
        "<!DOCTYPE html>\n<html lang=\"en\"><head><meta charset=\"utf-8\">\n"
        "<meta name=\"viewport\" content=\"width=device-width,initial-scale=1\">\n"
        "<title>shardctl %s</title>\n<style>\n%s</style></head><body>\n"
        "<header><h1><span>shardctl</span> %s</h1><p>%s</p></header>\n",
        command, page_style, command,
        json_object_get(html->report, "lost")
            ? "The rows of the marked ranges are given up. Only their keys move, and start empty."
            : describe_state(html->report));
}

void page_print(FILE *to, struct arena *arena, const struct page *page, const json_t *report)
{
    const bool counted = json_is_true(json_object_get(report, "counted"));
    const struct html html = {to, arena, page, report, json_object_get(report, "shards"), counted};

    print_head(&html);
    if (html.counted)
        print_figures(&html);
    else if (!json_object_get(report, "lost"))
        print_findings_section(&html);
    fputs("<div class=\"row\">\n", to);
    print_rings(&html);
    print_comparisons(&html);
    fputs("</div>\n", to);
    print_shards(&html);
    fputs("<div class=\"row\">\n", to);
    print_list(&html, "moves", "Moves", "<th>Move<th>Ranges<th>Keys", print_move);
    print_list(&html, "tables", "What moves of each table", "<th>Table", print_table);
    fputs("</div>\n", to);
    if (html.counted)
        print_findings_section(&html);
    fprintf(to,
            "<footer>%sWritten by shardctl " SHARDRING_VERSION
            ", in state &ldquo;%s&rdquo;.</footer>\n</body></html>\n",
            json_is_true(json_object_get(report, "sampled"))
                ? "Big tables were sampled; --exact counts every row. "
                : "",
            text_in(&html, report, "state"));
}
