/* A list whose items hold their own links, so that adding one cannot fail. */
#pragma once

#include <stddef.h>

struct list_link {
    struct list_link *previous, *next;
    void *item; /* NULL while it is in no list */
};

/* Starts as {0}. */
struct list {
    struct list_link *first, *last;
};

/* These two give NULL at the end. */
static inline void *list_first(const struct list *list)
{
    return list->first ? list->first->item : NULL;
}

static inline void *list_next(const struct list_link *link)
{
    return link->next ? link->next->item : NULL;
}

static inline void list_append(struct list *list, struct list_link *link, void *item)
{
    *link = (struct list_link){.previous = list->last, .item = item};
    *(list->last ? &list->last->next : &list->first) = link;
    list->last = link;
}

static inline void list_remove(struct list *list, struct list_link *link)
{
    *(link->previous ? &link->previous->next : &list->first) = link->next;
    *(link->next ? &link->next->previous : &list->last) = link->previous;
    link->item = NULL;
}

/* Removes the first item, and returns it; NULL if there is none. */
static inline void *list_take(struct list *list)
{
    void *item = list_first(list);

    if (item)
        list_remove(list, list->first);
    return item;
}
