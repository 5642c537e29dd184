caches:
  user:
    key: "user:{id}"
    table: users
    store: json
    columns: [id, email, name]
    bloom: true
    warm: all
  compressed_user:
    key: "compressed:{id}"
    table: users
    store: json
    columns: all
    compress: zstd
  email:
    key: "email:{email}"
    table: users
  posts:
    key: "posts:{user_id}:{page}:{size}"
    store: json
    query: SELECT id, title FROM posts WHERE user_id = :user_id ORDER BY id
    paginate: {page: page, size: size}
    params:
      page: {type: int, max: 500}
    depends_on:
      - {table: posts, bind: {user_id: user_id}}
  article:
    key: "article:{id}"
    table: articles
    store: hash
    columns: [id, title, views]
    write_back:
      set: [title]
      increment: [views]
      every: 1h
