# Converts each KAFKA_ variable to a broker property: KAFKA_NODE_ID=1 becomes node.id=1.
set -e
env | sed -nE '/^KAFKA_/ { s/^KAFKA_([^=]*)/\L\1/; :dots; s/^([^=]*)_/\1./; t dots; p }' >/server.properties
java kafka.tools.StorageTool format --cluster-id ZnJlc2hldC10ZXN0aW5nIQ --config /server.properties
exec java -Xmx256m kafka.Kafka /server.properties
