-- The ten best sellers of a category.
SELECT p.id, sum(l.quantity) AS sold
FROM products p JOIN order_lines l ON l.product_id = p.id
WHERE p.category_id = $1
GROUP BY p.id
ORDER BY sold DESC, p.id
LIMIT 10
