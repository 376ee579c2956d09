-- The names of the five products that share the most orders with this one.
WITH together AS (
    SELECT other.product_id, count(*) AS orders
    FROM order_lines own
    JOIN order_lines other USING (order_id)
    WHERE own.product_id = $1 AND other.product_id <> $1
    GROUP BY other.product_id
    ORDER BY orders DESC, other.product_id
    LIMIT 5
)
SELECT o.name
FROM together t JOIN products o ON o.id = t.product_id
ORDER BY t.orders DESC, o.id
