/* What a report, a dashboard or a person might ask of Pagila. */
#include "tests/integration/gateway/pagila_queries.h"

/* Three views use group_concat() with no ORDER BY, so the words of that column are sorted. */
#define SORTED_WORDS(column) \
    "ARRAY(SELECT w FROM string_to_table(translate(" column ", ',:', ''), ' ') AS w ORDER BY 1)"
#define FILM_COLUMNS "fid, title, description, category, price, length, rating, "
#define ACTOR_INFO \
    "SELECT actor_id, first_name, last_name, " SORTED_WORDS("film_info") " FROM actor_info"

const char pagila_slowest_query[] = ACTOR_INFO;

const char *const pagila_queries[] = {
    /* The views. */
    "TABLE sales_by_store\nORDER BY store",
    "TABLE customer_list",
    "TABLE sales_by_film_category\nORDER BY total_sales DESC, category",
    "TABLE staff_list",
    "SELECT " FILM_COLUMNS SORTED_WORDS("actors") " FROM film_list",
    "SELECT " FILM_COLUMNS SORTED_WORDS("actors") " FROM nicer_but_slower_film_list",
    ACTOR_INFO " WHERE actor_id <= 5",

    /* The functions. */
    "SELECT * FROM film_in_stock(2, 2)",
    "SELECT * FROM film_not_in_stock(2, 2)",
    "SELECT i, inventory_in_stock(i), inventory_held_by_customer(i) FROM generate_series(5, 9) i",
    "SELECT last_day(payment_date), sum(amount) FROM payment WHERE customer_id < 60 GROUP BY 1",
    "SELECT store_id, group_concat(last_name ORDER BY last_name) FROM customer GROUP BY 1",

    /* Whole tables, totals and groups. */
    "TABLE payment",
    "SELECT r FROM rental r",
    "SELECT count(*), sum(amount), avg(amount), min(payment_date), stddev(amount) FROM payment",
    "SELECT customer_id, count(*), sum(amount), max(payment_date) FROM payment GROUP BY 1",
    "SELECT customer_id FROM payment GROUP BY 1 HAVING sum(amount) > 150 AND count(*) < 40",
    "SELECT count(DISTINCT customer_id), count(DISTINCT inventory_id),"
    " count(*) FILTER (WHERE return_date IS NULL) FROM rental",
    "SELECT staff_id, customer_id / 100, sum(amount) FROM payment GROUP BY ROLLUP (1, 2)",
    "SELECT store_id, active, grouping(store_id, active), count(*) FROM customer"
    " GROUP BY CUBE (store_id, active)",
    "SELECT customer_id, staff_id, sum(amount) FROM payment"
    " GROUP BY GROUPING SETS (customer_id, staff_id, ())",
    "SELECT percentile_disc(ARRAY[0.1, 0.5, 0.9]) WITHIN GROUP (ORDER BY amount),"
    " mode() WITHIN GROUP (ORDER BY amount) FROM payment",
    "SELECT customer_id, string_agg(amount::text, '+' ORDER BY payment_date, payment_id),"
    " array_agg(DISTINCT staff_id ORDER BY staff_id DESC) FROM payment GROUP BY 1",

    /* One key, and a few. */
    "SELECT * FROM payment WHERE customer_id = 7\nORDER BY payment_date, payment_id",
    "SELECT email, sum(amount) FROM customer JOIN payment USING (customer_id)"
    " WHERE customer_id IN (1, 2, 3, 300, 599, 1000) GROUP BY 1",

    /* Joins on the key. */
    "SELECT c.customer_id, last_name, sum(amount) FROM customer c JOIN payment USING (customer_id)"
    " GROUP BY 1, 2\nORDER BY 3 DESC, 1 LIMIT 10",
    "SELECT c.customer_id, count(r.rental_id) FROM customer c LEFT JOIN rental r"
    " ON r.customer_id = c.customer_id AND return_date IS NULL GROUP BY 1",
    "SELECT customer_id, r.rental_id, p.amount FROM (SELECT * FROM rental WHERE return_date IS "
    "NULL) r"
    " FULL JOIN (SELECT * FROM payment WHERE amount > 9) p USING (customer_id)",
    "SELECT customer_id, rental_id, amount FROM rental JOIN payment USING (customer_id, rental_id)"
    " WHERE return_date - rental_date > interval '9 days'",
    "SELECT c.customer_id, p.* FROM customer c LEFT JOIN LATERAL (SELECT amount, payment_id"
    " FROM payment WHERE customer_id = c.customer_id ORDER BY 1 DESC, 2 LIMIT 2) p ON true"
    " WHERE c.customer_id < 20",

    /* Joins off the key, and with reference tables. */
    "SELECT a.customer_id, b.customer_id FROM customer a JOIN customer b"
    " ON a.first_name = b.first_name AND a.customer_id < b.customer_id",
    "SELECT b.customer_id, count(*) FROM rental a JOIN rental b USING (inventory_id)"
    " WHERE a.customer_id = 5 GROUP BY 1",
    "SELECT c.customer_id, a.actor_id FROM customer c FULL JOIN actor a USING (last_name)",
    "SELECT country, sum(amount) FROM payment JOIN customer USING (customer_id)"
    " JOIN address USING (address_id) JOIN city USING (city_id) JOIN country USING (country_id)"
    " GROUP BY 1",
    "SELECT inventory_id FROM inventory LEFT JOIN rental USING (inventory_id)"
    " WHERE rental_id IS NULL",

    /* Subqueries. */
    "SELECT customer_id FROM customer c"
    " WHERE EXISTS (SELECT FROM payment WHERE customer_id = c.customer_id AND amount > 10)",
    "SELECT customer_id FROM customer c WHERE NOT EXISTS"
    " (SELECT FROM rental WHERE customer_id = c.customer_id AND return_date IS NULL)",
    "SELECT address_id FROM address WHERE address_id NOT IN (SELECT address_id FROM customer)",
    "SELECT payment_id FROM payment WHERE amount > 2.5 * (SELECT avg(amount) FROM payment)",
    "SELECT email, (SELECT sum(amount) FROM payment WHERE customer_id = c.customer_id)"
    " FROM customer c WHERE last_name LIKE 'WI%'",
    "WITH spent AS MATERIALIZED (SELECT customer_id, sum(amount) FROM payment GROUP BY 1)"
    " SELECT * FROM spent WHERE sum >= ALL (SELECT sum - 30 FROM spent)",

    /* Windows, DISTINCT ON and paging. */
    "SELECT payment_id, sum(amount) OVER (PARTITION BY customer_id ORDER BY payment_date, "
    "payment_id)"
    " FROM payment WHERE customer_id < 100",
    "SELECT customer_id, rank() OVER w, ntile(10) OVER w, lag(customer_id) OVER w FROM payment"
    " GROUP BY 1 WINDOW w AS (ORDER BY sum(amount), customer_id)",
    "SELECT rental_id, count(*) OVER (ORDER BY rental_date RANGE '1 hour' PRECEDING) FROM rental"
    " WHERE rental_date < '2022-06-01'",
    "SELECT DISTINCT ON (inventory_id) inventory_id, customer_id FROM rental"
    "\nORDER BY inventory_id, rental_date DESC, rental_id",
    "SELECT payment_id, amount FROM payment\nORDER BY amount DESC, payment_id LIMIT 25 OFFSET 100",
    "SELECT last_name, customer_id FROM customer WHERE (last_name, customer_id) > ('MARTIN', 0)"
    "\nORDER BY 1, 2 LIMIT 20",
    "SELECT rental_id, return_date FROM rental"
    "\nORDER BY return_date DESC NULLS LAST, rental_id LIMIT 20",
    "SELECT * FROM (SELECT customer_id FROM payment ORDER BY amount DESC FETCH FIRST ROW WITH "
    "TIES) t",

    /* Set operations and recursion. */
    "SELECT first_name FROM customer UNION SELECT first_name FROM actor",
    "SELECT inventory_id FROM rental WHERE customer_id < 100"
    " INTERSECT SELECT inventory_id FROM rental WHERE customer_id > 500",
    "SELECT customer_id FROM rental EXCEPT ALL SELECT customer_id FROM payment WHERE amount > 0",
    "WITH RECURSIVE met(customer_id, depth) AS (SELECT 1, 0 UNION SELECT b.customer_id, depth + 1"
    " FROM met JOIN rental a USING (customer_id) JOIN rental b USING (inventory_id)"
    " WHERE depth < 2 AND a.rental_date < '2022-06-01' AND b.rental_date < '2022-07-01') TABLE met",

    /* Types. */
    "SELECT rating, max(release_year), count(*) FROM rental JOIN inventory USING (inventory_id)"
    " JOIN film USING (film_id) WHERE rating > 'PG' GROUP BY 1\nORDER BY 1",
    "SELECT title, release_year, pg_typeof(release_year) FROM film"
    " WHERE release_year > 2020::year\nORDER BY rating, title",
    "SELECT feature, count(*) FROM rental JOIN inventory USING (inventory_id) JOIN film USING "
    "(film_id),"
    " unnest(special_features) AS feature WHERE special_features @> '{Trailers}' GROUP BY 1",
    "SELECT title, ts_rank(fulltext, q), count(*) FROM to_tsquery('english', 'shark & !drama') q,"
    " film JOIN inventory USING (film_id) JOIN rental USING (inventory_id)"
    " WHERE fulltext @@ q GROUP BY 1, 2",
    "SELECT name, length(name), picture FROM language, staff WHERE name = 'English'",
    "SELECT to_jsonb(c) || jsonb_build_object('paid', jsonb_agg(p ORDER BY payment_id))"
    " FROM customer c JOIN payment p USING (customer_id) WHERE customer_id < 15 GROUP BY c.*",
    "SELECT customer_id, jsonb_object_agg(payment_id, amount) FROM payment GROUP BY 1",
    "SELECT date_trunc('week', payment_date AT TIME ZONE 'Asia/Kolkata'), sum(amount) FROM payment"
    " GROUP BY 1",
    "SELECT day::date, count(rental_id), avg(return_date - rental_date)"
    " FROM generate_series(date '2022-05-23', '2022-06-02', '1 day') AS day"
    " LEFT JOIN rental ON rental_date::date = day::date GROUP BY 1",
    "SELECT customer_id, range_agg(tstzrange(rental_date, return_date)) FROM rental"
    " WHERE customer_id < 50 GROUP BY 1",
};

const size_t pagila_query_count = sizeof pagila_queries / sizeof *pagila_queries;
