# The contents of freshet.yaml, without the `http` section, which the chart adds. Pass it with
# --set-file config=freshet.yaml.
config: ""

# A Secret whose keys become environment variables for the config, such as MYSQL_DSN and REDIS_URL.
# It must contain FRESHET_TOKEN, which protects /v1 and the status page.
existingSecret: freshet

# A Secret with TLS certificates, which is mounted at /etc/freshet-tls.
tlsSecret: ""

image:
  repository: freshet # built from deployments/Dockerfile
  tag: "" # the chart's appVersion if empty
  pullSecrets: []

# One replica is the leader, and a standby takes over within seconds. All replicas serve HTTP.
replicas: 2

# Additional arguments for `freshet run`, such as --trust-existing.
args: [--json]

resources:
  requests: {cpu: 100m, memory: 256Mi}

podAnnotations:
  prometheus.io/scrape: "true"
  prometheus.io/port: "8470"
nodeSelector: {}
tolerations: []
