# Runs the demo's shop database with MySQL, Redis and Kafka, for evaluating Freshet. The passwords
# are public, so ports are published on loopback only.
name: freshet

x-freshet: &freshet
  image: freshet:dev
  build: {context: ../.., dockerfile: deployments/Dockerfile}
  volumes: [config:/etc/freshet:ro]
  read_only: true
  cap_drop: [ALL]
  security_opt: [no-new-privileges:true]

x-environment: &environment
  MYSQL_DSN: freshet:demo@tcp(mysql:3306)/shop
  REDIS_URL: redis://redis:6379/0
  KAFKA_BROKERS: kafka:9092
  FRESHET_LISTEN: 0.0.0.0:8470
  FRESHET_TOKEN: demo

services:
  freshet:
    <<: *freshet
    environment: *environment
    ports: [127.0.0.1:8470:8470]
    restart: unless-stopped
    depends_on:
      migrate: {condition: service_completed_successfully}
      topics: {condition: service_completed_successfully}
      redis: {condition: service_healthy}

  mysql:
    image: mysql:8.4
    environment: {MYSQL_ROOT_PASSWORD: demo}
    volumes:
      - ../../tools/demo/shop.sql:/docker-entrypoint-initdb.d/1-shop.sql:ro
      - ./account.sql:/docker-entrypoint-initdb.d/2-account.sql:ro
    healthcheck: # uses TCP, which MySQL enables only after the init scripts finish
      test: [CMD, mysqladmin, ping, --host=127.0.0.1]
      interval: 2s
      retries: 90

  redis:
    image: redis:8
    command: [redis-server, --appendonly, "yes", --appendfsync, always] # for write-back
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 2s
      retries: 30

  kafka:
    image: apache/kafka:4.0.0
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PLAINTEXT://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:9092
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, kafka:9092, --list]
      interval: 10s
      retries: 18

  # The next three services run once, before the worker starts.
  config:
    image: busybox:1.37
    command: [sh, -c, sh /configure.sh /demo.yaml > /config/freshet.yaml]
    volumes:
      - ./configure.sh:/configure.sh:ro
      - ../../tools/demo/freshet.yaml:/demo.yaml:ro
      - config:/config

  migrate:
    <<: *freshet
    image: freshet-migrate:dev # concurrent builds cannot write the same tag
    command: [migrate]
    environment:
      <<: *environment
      MYSQL_DSN: root:demo@tcp(mysql:3306)/shop
    depends_on:
      config: {condition: service_completed_successfully}
      mysql: {condition: service_healthy}

  topics:
    image: apache/kafka:4.0.0
    command:
      - sh
      - -ec
      - for topic in shop-changes shop-evictions; do /opt/kafka/bin/kafka-topics.sh --bootstrap-server kafka:9092 --create --if-not-exists --topic $$topic; done
    depends_on:
      kafka: {condition: service_healthy}

volumes:
  config:
