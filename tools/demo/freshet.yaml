# The caches of the demo's shop, whose tables are in shop.sql.
mysql:
  dsn: ${MYSQL_DSN}
redis:
  url: ${REDIS_URL}
http:
  listen: ${FRESHET_LISTEN}

caches:
  product:                        # evicted when its row changes
    key: "product:{id}"
    table: products
    store: json
    columns: [name, price]

  stock:                          # reloaded instead, so that readers never miss
    key: "stock:{id}"
    table: products
    store: json
    columns: [stock]
    on_change: refresh

  reviews:                        # a new review evicts every page of its product
    key: "reviews:{product_id}:{page}:{size}"
    store: json
    query: SELECT body FROM reviews WHERE product_id = :product_id ORDER BY id DESC
    paginate: {page: page, size: size}
    depends_on:
      - table: reviews
        bind: {product_id: product_id}

  card:                           # a join, which follows both of its tables
    key: "card:{id}"
    store: json
    one: true
    query: SELECT p.name, b.name AS brand FROM products p JOIN brands b ON b.id = p.brand_id WHERE p.id = :id
    depends_on:
      - table: products
        bind: {id: id}
      - table: brands
        lookup: SELECT id FROM products WHERE brand_id = :id

  top_sellers:                    # a hot key that never expires
    key: "hot:top"
    store: json
    query: SELECT name FROM products ORDER BY sold DESC LIMIT 2
    ttl: never
    schedule: "@every 2s"

  views:                          # counted in Redis, and written to MySQL in batches
    key: "views:{id}"
    table: products
    store: hash
    columns: [views]
    write_back:
      increment: [views]
