-- A product, and the five others that share the most orders with it.
WITH together AS (
    SELECT other.product_id, count(*) AS orders
    FROM order_lines own
    JOIN order_lines other USING (order_id)
    WHERE own.product_id = $1 AND other.product_id <> $1
    GROUP BY other.product_id
    ORDER BY orders DESC, other.product_id
    LIMIT 5
)
SELECT p.category_id, json_build_object(
    'id', p.id,
    'name', p.name,
    'category', c.name,
    'price_cents', p.price_cents,
    'also_bought', (
        SELECT json_agg(o.name ORDER BY t.orders DESC, o.id)
        FROM together t JOIN products o ON o.id = t.product_id
    )
)::text AS page
FROM products p JOIN categories c ON c.id = p.category_id
WHERE p.id = $1
