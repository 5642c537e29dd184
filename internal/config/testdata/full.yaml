namespace: shop
max_staleness: 30s
sweep_rate: 50000
mysql:
  dsn: freshet:hunter2@tcp(db.example.com:3306)/shop
  binlog: true
  replicas:
    - mysql://freshet:hunter2@replica.example.com/shop
  max_connections: 4
  query_timeout: 1.5s
  server_id: 4000000000
  tls:
    ca: /etc/freshet/ca.pem
redis:
  sentinel:
    master: main
    addresses: [10.0.0.1:26379, 10.0.0.2:26379]
    password: hunter2
    db: 2
http:
  listen: 127.0.0.1:9000
  token: hunter2
kafka:
  brokers:
    - 127.0.0.1:9092
  sasl: {mechanism: scram-sha-512, username: freshet, password: hunter2}
  consume:
    - topics: [db1.shop.products]
      format: debezium
      dead_letter_topic: freshet.dead
  publish:
    topic: shop.changes
    columns:
      products: [sku]
audit:
  rate: 0.5
client:
  local_size: 16MB

caches:
  product:
    key: "product:{id}"
    table: products
    store: json
    columns: [id, name, price]
    on_change: refresh
    ttl: 2h
    jitter: 0.25
    bloom: true
    local: false
    compress: zstd
    fallback: {name: café, price: "0.00", stock: 0, tags: [null]}
    warm:
      where: views > 1000
      order_by: views DESC
      limit: 100

  brand:
    key: "brand:{id}"
    table: brands
    store: hash
    columns: all
    on_change: mirror

  order:
    key: "t{tenant}:order:{id}"
    table: "tenant_{tenant}.orders_*"

  user_posts:
    key: "user:{user_id}:posts:{page}:{size}"
    store: json
    query: |
      SELECT id, title FROM posts
      WHERE user_id = :user_id ORDER BY id DESC
    paginate: {page: page, size: size}
    params:
      page: {type: int, min: 1, max: 500}
    warm:
      params:
        - {user_id: 007, page: 1, size: 20}
    depends_on:
      - table: posts
        bind: {user_id: user_id}

  top_sellers:
    key: "hot:top"
    store: json
    query: SELECT id, name FROM products ORDER BY sold DESC LIMIT 10
    ttl: never
    warm: all
    schedule: "*/5 * * * *"

  article:
    key: "article:{id}"
    table: articles
    store: hash
    columns: [id, title, views]
    write_back:
      set: [title]
      increment: [views]
