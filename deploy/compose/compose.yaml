# Three collectors behind nginx, on PostgreSQL and SeaweedFS. See docs/guide/install.md.
name: perfleet

x-s3-keys: &s3-keys
  AWS_ACCESS_KEY_ID: perfleet
  AWS_SECRET_ACCESS_KEY: ${S3_SECRET:?run deploy/compose/make-secrets}

x-image: &image
  image: perfleet-collector
  pull_policy: never
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-collector: &collector
  <<: *image
  command:
    - --data=/var/lib/perfleet-collector/data
    - --listen=0.0.0.0:7171
    - --tokens=/run/secrets/perfleet/tokens
    - --catalog=postgresql://perfleet@postgres/perfleet
    - --objects=s3://perfleet/fleet
  environment:
    <<: *s3-keys
    AWS_ENDPOINT_URL: http://s3:8333
    PGPASSWORD: ${POSTGRES_PASSWORD:?run deploy/compose/make-secrets}
  configs:
    - {source: tokens, target: /run/secrets/perfleet/tokens}
  depends_on:
    postgres: {condition: service_healthy}
    bucket: {condition: service_completed_successfully}
  healthcheck:
    test: [CMD, curl, --silent, --fail, "http://localhost:7171/readyz"]
    interval: 5s
    start_period: 1m
  mem_limit: 3g
  restart: unless-stopped

services:
  postgres:
    image: docker.io/library/postgres:15
    environment:
      POSTGRES_USER: perfleet
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?run deploy/compose/make-secrets}
    volumes: ["catalog:/var/lib/postgresql/data"]
    healthcheck:
      # Over TCP, because the server that sets the database up listens only on its socket.
      test: [CMD, pg_isready, --host=localhost, --username=perfleet]
      interval: 5s
      start_period: 1m
    restart: unless-stopped

  s3:
    image: docker.io/chrislusf/seaweedfs:4.18
    # The master, the volume server and the filer ask for no keys, so they stay on loopback.
    command: [server, -dir=/data, -ip=127.0.0.1, -volume.max=0, -master.volumeSizeLimitMB=1024,
              -master.volumePreallocate=false, -master.telemetry=false,
              -s3, -s3.ip.bind=0.0.0.0, -s3.iam=false, -s3.port.iceberg=0]
    environment: *s3-keys
    volumes: ["objects:/data"]
    restart: unless-stopped

  bucket:
    <<: *image
    entrypoint: [sh, /make-bucket, "http://s3:8333/perfleet"]
    environment: *s3-keys
    volumes: ["./make-bucket:/make-bucket:ro"]
    depends_on: [s3]

  collector-1: *collector
  collector-2: *collector
  collector-3: *collector

  nginx:
    image: docker.io/library/nginx:stable
    ports: ["${PERFLEET_LISTEN:-127.0.0.1:7171}:7171"]
    volumes: ["./nginx.conf:/etc/nginx/nginx.conf:ro"]
    # nginx looks the names up once, so it restarts when Compose replaces a collector.
    depends_on:
      collector-1: &upstream {condition: service_healthy, restart: true}
      collector-2: *upstream
      collector-3: *upstream
    restart: unless-stopped

configs:
  # Without CONTROL_TOKEN, its line is blank, and nobody can order bursts.
  tokens:
    content: |
      ingest ${INGEST_TOKEN:?run deploy/compose/make-secrets}
      read ${READ_TOKEN:?run deploy/compose/make-secrets}
      ${CONTROL_TOKEN:+control: read,control} ${CONTROL_TOKEN:-}

volumes:
  catalog:
  objects:
