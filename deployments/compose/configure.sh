#!/bin/sh
# Prints the demo's config file, $1, with a kafka section added. It also adds http.token, because
# requests to a published port do not come from loopback.
set -eu
awk '{ print } /^http:/ { print "  token: ${FRESHET_TOKEN}" }' "$1"
cat <<'END'

kafka:
  brokers: ${KAFKA_BROKERS}
  publish:
    topic: shop-changes
  consume:
    - topics: [shop-evictions]
      format: freshet
END
