/* A day in the shop. The catalog is $SHARDRING_CATALOG, and an INI file may be the argument. */
#include <inttypes.h>

#include "shop.h"

enum { CUSTOMERS = 20 };

static bool trade(shardring *router, shardring_error **error)
{
    int64_t customers[CUSTOMERS], price = 0;
    struct sales sales;

    if (!shop_price(router, "tea", &price, error))
        return false;
    printf("tea costs %" PRId64 "\n", price);

    for (int i = 0; i < CUSTOMERS; i++)
        if (!shop_add_customer(router, "A. Customer", &customers[i], error))
            return false;
    printf("%zu customers got credit\n", shop_give_credit(router, customers, CUSTOMERS, 1000));

    /* The first customer clicks twice, and then wants more than the credit allows. */
    for (int i = 0; i <= CUSTOMERS; i++)
        if (!shop_order(router, customers[i % CUSTOMERS], "first", "tea", error))
            return false;
    if (!shop_order(router, customers[0], "second", "kettle", NULL))
        printf("no kettle was sold\n");

    if (!shop_sales(router, &sales, error))
        return false;
    printf("%" PRId64 " orders for %" PRId64 "\n", sales.orders, sales.cents);
    return true;
}

int main(int argc, char **argv)
{
    const char *const options[] = {"config", argv[1], NULL};
    shardring_error *error = NULL;
    shardring *router = shardring_open(NULL, argc > 1 ? options : NULL, &error);
    const bool done = router && trade(router, &error);

    if (!done)
        fprintf(stderr, "shop: %s\n", shardring_error_message(error));
    shardring_error_free(error);
    shardring_close(router);
    return done ? 0 : 1;
}
