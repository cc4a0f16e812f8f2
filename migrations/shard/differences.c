/* The table of the kinds of difference, and lists of differences. */
#include "migrations/shard/differences.h"

#include <stdlib.h>
#include <string.h>

const struct difference_rules difference_kinds[DIFFERENCE_KIND_COUNT] = {
    [DIFFERENCE_UNREGISTERED] =
        {"unregistered", "some tables would not be registered",
         "Their rows stay on the shard where they were written, and reads on other shards miss "
         "them.",
         "Register each: shardctl table add TABLE... (--key COLUMN | --reference | --local)",
         .is_surveyed = true},
    [DIFFERENCE_UNROUTED] = {"unrouted", "some connected programs do not seem to route",
                             "Their reads would miss the rows that move.",
                             "Make them route, or stop them. If one routes by itself, start its "
                             "application_name with \"shardring\".",
                             .is_surveyed = false},
    [DIFFERENCE_UNIQUE] = {"unique", "some unique indexes or exclusion constraints lack the key",
                           "Each would hold on each shard only, so two shards could take the same "
                           "value.",
                           "Add the key to each, or keep it unique across the cluster: "
                           "shardctl index add INDEX...\n"
                           "Or accept it by name: shardctl index add INDEX... --per-shard",
                           .is_surveyed = true},
    [DIFFERENCE_FOREIGN_KEY] = {"foreign-key",
                                "some foreign keys between sharded tables do not pair their keys",
                                "They hold only while each row points at a row of its own key.",
                                "Add the key to both sides of each, or drop it.",
                                .is_surveyed = true},
    [DIFFERENCE_CASCADE] = {"cascade", "some foreign keys to reference tables have actions",
                            "The actions would not run: a write that needs one would be refused.",
                            "Make each NO ACTION or RESTRICT.", .is_surveyed = true},
    [DIFFERENCE_HIDDEN_QUERY] =
        {"hidden-query", "some triggers, policies or other objects may query sharded tables",
         "Each would see one shard's rows, and copies in mid-move. That is right only if it keeps "
         "to the key of its row.",
         "Accept those that keep to one key. Move the work of the others into the application.",
         .is_surveyed = true},
    [DIFFERENCE_MATERIALIZED_VIEW] = {"materialized-view",
                                      "some materialized views read sharded tables",
                                      "Each shard's copy would be made from its own rows only. A "
                                      "gateway would run the view's query afresh.",
                                      "Drop each, and ask all shards instead.",
                                      .is_surveyed = true},
    [DIFFERENCE_PUBLICATION] = {"publication", "some publications would cover one shard only",
                                "A subscriber gets no change from other shards, and sees rows that "
                                "move away as DELETEs.",
                                "Drop each.", .is_surveyed = true},
    [DIFFERENCE_SUBSCRIPTION] = {"subscription", "some subscriptions write registered tables",
                                 "They do not route, so all their rows would reach one shard.",
                                 "Drop each, and write those rows through the library.",
                                 .is_surveyed = true},
    [DIFFERENCE_COLLATION] = {"collation", "the shards' collations differ",
                              "Text would sort and compare differently from shard to shard.",
                              .is_surveyed = false},
    [DIFFERENCE_SETTINGS] = {"settings", "the shards' settings differ",
                             "One statement could give different answers from shard to shard.",
                             .is_surveyed = false},
    [DIFFERENCE_EXTENSION] = {"extension", "the shards have different versions of some extensions",
                              "Their functions could give different answers from shard to shard.",
                              "Where one is older: ALTER EXTENSION ... UPDATE",
                              .is_surveyed = false},
    [DIFFERENCE_MISSING] = {"missing", "a shard lacks some objects that another has",
                            "Statements that need them would fail there, or do something else.",
                            "Create them there.", .is_surveyed = false},
    [DIFFERENCE_CYCLE] = {"cycle", "some sequences have CYCLE",
                          "Each shard would go round by itself, so values would repeat sooner, and "
                          "no unique index would stop them across shards.",
                          "For each: ALTER SEQUENCE ... NO CYCLE", .is_surveyed = true},
    [DIFFERENCE_WIDTH] = {"width", "some sequences give ids that are too wide for their use",
                          "On some shard, different ids would give one value, or an error.",
                          .is_surveyed = false},
};

int difference_kind_named(const char *name)
{
    for (int kind = 0; kind < DIFFERENCE_KIND_COUNT; kind++)
        if (strcmp(difference_kinds[kind].name, name) == 0)
            return kind;
    return -1;
}

const struct difference *differences_find(const struct differences *list,
                                          const struct difference *wanted)
{
    for (size_t i = 0; i < list->count; i++) {
        const struct difference *item = &list->items[i];

        if (item->kind == wanted->kind && strcmp(item->object, wanted->object) == 0 &&
            strcmp(item->detail, wanted->detail) == 0)
            return item;
    }
    return NULL;
}

void differences_add(struct differences *list, struct difference difference)
{
    difference.object = format(&list->arena, "%s", difference.object);
    difference.detail = format(&list->arena, "%s", difference.detail ? difference.detail : "");
    difference.hint = format(&list->arena, "%s", difference.hint ? difference.hint : "");

    const struct difference *known = differences_find(list, &difference);
    if (known) {
        list->items[known - list->items].is_safe &= difference.is_safe;
        return;
    }
    list->items = must(reallocarray(list->items, list->count + 1, sizeof difference));
    list->items[list->count++] = difference;
}

void differences_free(struct differences *list)
{
    arena_free(&list->arena);
    free(list->items);
    *list = (struct differences){0};
}

const char *differences_either(struct arena *arena, const char *one, const char *other)
{
    const bool in_order = strcmp(one, other) < 0;

    return format(arena, "%s, or %s", in_order ? one : other, in_order ? other : one);
}

void differences_read(struct differences *list, const char *json)
{
    json_auto_t *items = json_loads(json, 0, NULL);

    for (size_t i = 0; i < json_array_size(items); i++) {
        const json_t *item = json_array_get(items, i);
        const int kind = difference_kind_named(json_get_string(item, "kind"));

        if (kind >= 0)
            differences_add(list, (struct difference){
                                      (enum difference_kind)kind,
                                      .object = json_get_string(item, "object"),
                                      .detail = json_get_string(item, "detail"),
                                      .oid = json_get_integer(item, "oid"),
                                      .code = json_get_integer(item, "code"),
                                      .is_safe = json_is_true(json_object_get(item, "is_safe"))});
    }
}

json_t *differences_to_json(const struct differences *list)
{
    json_t *items = json_array();

    for (size_t i = 0; i < list->count; i++)
        json_array_append_new(items, json_pack("{ss so so}", "kind",
                                               difference_kinds[list->items[i].kind].name, "object",
                                               json_any_string(list->items[i].object), "detail",
                                               json_any_string(list->items[i].detail)));
    return items;
}
