/* A shop's data-access layer. Any thread may call it. Money is in cents. */
#pragma once

#include <shardring.h>

bool shop_add_customer(shardring *router, const char *name, int64_t *id, shardring_error **error);
/* The price of an unknown product is -1. */
bool shop_price(shardring *router, const char *sku, int64_t *cents, shardring_error **error);

/* Gives credit to each of these customers, and returns how many are known to have got it. */
size_t shop_give_credit(shardring *router, const int64_t *customers, size_t count, int64_t cents);

/* Pays for a product from the customer's credit. Repeating a reference changes nothing. */
bool shop_order(shardring *router, int64_t customer, const char *reference, const char *sku,
                shardring_error **error);

struct sales {
    int64_t orders, cents;
};
bool shop_sales(shardring *router, struct sales *sales, shardring_error **error);
