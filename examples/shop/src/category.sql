-- A category, and its ten best sellers.
WITH best AS (
    SELECT p.id, p.name, p.price_cents, sum(l.quantity) AS sold
    FROM products p JOIN order_lines l ON l.product_id = p.id
    WHERE p.category_id = $1
    GROUP BY p.id
    ORDER BY sold DESC, p.id
    LIMIT 10
)
SELECT array(SELECT id FROM best) AS product_ids, json_build_object(
    'id', c.id,
    'name', c.name,
    'best_sellers', (SELECT json_agg(best ORDER BY sold DESC, id) FROM best)
)::text AS page
FROM categories c
WHERE c.id = $1
