/* Drawing rings as SVG: token 0 at the top, then clockwise, with the moving ranges outside. */
#include "tools/shardctl/report/report.h"

#include <math.h>

#include "tools/shardctl/output/output.h"

/* More ranges than MOST_ARCS could not be told apart, so such a ring is sampled at that many. */
enum { MOST_ARCS = 1024, RING_RADIUS = 116, MOVING_RADIUS = 146 };

/* As a part of the circle. Even a single pinned token gets an arc that can be seen. */
static const double thinnest_arc = 0.0012;

static const char *const vivid[PAGE_COLOURS] = {"#3b76c4", "#2fa08b", "#8a68c9", "#ee9433",
                                                "#d9587b", "#7fae3e", "#45b3d6", "#a8734f",
                                                "#d4b62c", "#c45fb8"};
static const char *const greys[] = {"#a3b1c6", "#c5cfdd", "#8798b2"};

static const char **choose_colours(struct arena *arena, const struct proposal *proposal)
{
    const struct ring *before = proposal->cluster->map->ring;
    const size_t count = proposal->target->shard_count;
    const char **colours = arena_array(arena, count, sizeof *colours);
    /* Among many shards, orange comes first: blue would be lost in the greys. */
    const size_t first = count > PAGE_COLOURS ? 3 : 0;
    size_t used = 0;

    for (uint32_t i = 0; i < count; i++) {
        const double had = before ? ring_share(before, i) : 0,
                     has = ring_share(proposal->target->ring, i);
        const bool notable = count <= PAGE_COLOURS || fabs(has - had) > fmax(had, has) / 4;

        colours[i] = notable && used < PAGE_COLOURS ? vivid[(first + used++) % PAGE_COLOURS]
                                                    : greys[i % LENGTH(greys)];
    }
    return colours;
}

bool page_has_colour(const struct page *page, size_t shard)
{
    for (size_t i = 0; i < PAGE_COLOURS; i++)
        if (page->colours[shard] == vivid[i])
            return true;
    return false;
}

/* In two halves, since an SVG arc cannot end where it began. */
static void add_arc(struct lines *path, int radius, struct range range, double thinnest)
{
    const double from = 2 * M_PI * range.first / (double)TOKEN_COUNT;
    const double angle =
        2 * M_PI * fmax((double)range_width(range) / (double)TOKEN_COUNT, thinnest);
    const int parts = angle > 2 ? 2 : 1;

    lines_add(path, "M%.2f %.2f", radius * sin(from), -radius * cos(from));
    for (int part = 1; part <= parts; part++)
        lines_add(path, "A%d %d 0 0 1 %.2f %.2f", radius, radius,
                  radius * sin(from + angle * part / parts),
                  -radius * cos(from + angle * part / parts));
}

static struct range slice(size_t index)
{
    const uint64_t width = TOKEN_COUNT / MOST_ARCS;

    return (struct range){(uint32_t)(index * width), (uint32_t)((index + 1) * width - 1)};
}

static uint32_t owner_of_slice(const struct ring *ring, size_t index)
{
    return ring_lookup(ring, slice(index).first + (uint32_t)(TOKEN_COUNT / MOST_ARCS / 2));
}

static const char *draw_moving(struct arena *arena, const struct proposal *proposal)
{
    const struct ring_diff *plan = proposal->plan;
    struct lines path = {.separator = ""};
    size_t count = 0;

    for (size_t i = 0; i < plan->move_count; i++)
        count += plan->moves[i].ranges.count;
    for (size_t i = 0; count <= MOST_ARCS / 4 && i < plan->move_count; i++)
        for (size_t r = 0; r < plan->moves[i].ranges.count; r++)
            add_arc(&path, MOVING_RADIUS, plan->moves[i].ranges.items[r], thinnest_arc);
    for (size_t i = 0; count > MOST_ARCS / 4 && i < MOST_ARCS; i++)
        if (owner_of_slice(proposal->cluster->map->ring, i) !=
            owner_of_slice(proposal->target->ring, i))
            add_arc(&path, MOVING_RADIUS, slice(i), 0);
    return format(arena, "<circle class=\"track\" r=\"%d\"/><path class=\"moving\" d=\"%s\"/>",
                  MOVING_RADIUS, lines_finish(&path, arena));
}

static const char *draw_ring(struct arena *arena, const struct map *map, const struct ring *ring,
                             const struct page *page, const char *moving)
{
    struct lines *paths = arena_array(arena, map->shard_count, sizeof *paths), picture = {0};

    for (size_t i = 0; i < map->shard_count; i++)
        paths[i].separator = "";
    for (size_t i = 0; ring && i < ring->count && i < MOST_ARCS; i++)
        if (ring->count <= MOST_ARCS)
            add_arc(&paths[ring->vnodes[i].shard], RING_RADIUS, ring_range(ring, i),
                    page_has_colour(page, ring->vnodes[i].shard) && ring->count <= MOST_ARCS / 4
                        ? thinnest_arc
                        : 0);
        else
            add_arc(&paths[owner_of_slice(ring, i)], RING_RADIUS, slice(i), 0);

    lines_add(&picture, "%s", moving);
    /* The greys go first, so that they cover no thin coloured arc. */
    for (int coloured = 0; coloured <= 1; coloured++)
        for (uint32_t i = 0; i < map->shard_count; i++)
            if (paths[i].count > 0 && page_has_colour(page, i) == coloured)
                lines_add(&picture, "<path stroke=\"%s\" d=\"%s\"><title>%s: %s</title></path>",
                          page->colours[i], lines_finish(&paths[i], arena),
                          html_text(arena, map->shards[i].name),
                          html_text(arena, format_share(arena, ring_share(ring, i))));
    return lines_finish(&picture, arena);
}

struct page page_draw(struct invocation *invocation, const struct proposal *proposal)
{
    if (!option(invocation, OPTION_REPORT))
        return (struct page){0};

    struct arena *arena = &invocation->arena;
    const struct map *map = proposal->target;
    struct page page = {.colours = choose_colours(arena, proposal)};
    const char *moving = draw_moving(arena, proposal);

    page.before = draw_ring(arena, map, proposal->cluster->map->ring, &page, moving);
    page.after = draw_ring(arena, map, map->ring, &page, moving);
    return page;
}
