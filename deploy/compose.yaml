# fumehood behind a TLS proxy. Copy env.sample to .env, fill it in, and run: docker compose up -d --build
# docs/operations/deployment.md explains each step. Put your own changes in compose.override.yaml, which git ignores.

x-service: &service
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  init: true
  restart: unless-stopped
  # Keep it longer than server.drain_timeout in policy.toml, and than grace_period in the Caddyfile.
  stop_grace_period: 60s
  extra_hosts: ["host.docker.internal:host-gateway"]
  logging:
    driver: json-file
    options: {max-size: 10m, max-file: "5"}

services:
  server:
    <<: *service
    build:
      context: ..
      dockerfile: deploy/Dockerfile
      args:
        BASE: ${BASE_IMAGE:-python:3.13-slim}
        PIP_INDEX_URL: ${PIP_INDEX_URL:-}
    # With a lasting name, the server knows after a reboot that what is left over was its own.
    hostname: fumehood.${DOMAIN:?Copy env.sample to .env, and set DOMAIN there}
    group_add: ["${DOCKER_GID:?Set DOCKER_GID in .env, as env.sample says}"]
    env_file: .env
    environment:
      FUMEHOOD_POLICY: /etc/fumehood/policy.toml
      DOMAIN: ${DOMAIN}
      PROXY_ADDRESS: ${NETWORK:-172.30.87}.200
    volumes:
      # Whoever controls this container is root on the host through this socket.
      - ${DOCKER_SOCKET:-/var/run/docker.sock}:/var/run/docker.sock
      - ./policy.toml:/etc/fumehood/policy.toml:ro
      - home:/var/lib/fumehood
      - cache:/var/cache/fumehood
    tmpfs: ["/tmp:mode=1777"]
    ulimits:
      nofile: {soft: 16384, hard: 16384}
    # Plain HTTP, for this host alone. It takes keys, and never a sign-on header.
    ports: ["127.0.0.1:${LOCAL_PORT:-8000}:8000"]

  proxy:
    <<: *service
    image: ${PROXY_IMAGE:-caddy:2}
    command: [caddy, run, --config, /etc/caddy/Caddyfile, --adapter, caddyfile]
    # To listen on 80 and 443, and to read a private key that belongs to you.
    cap_add: [NET_BIND_SERVICE, DAC_OVERRIDE]
    environment:
      DOMAIN: ${DOMAIN}
      CERTIFICATE: ${CERTIFICATE:-files}
      ACCESS: ${ACCESS:-keys}
      SIGN_ON_SERVICE: ${SIGN_ON_SERVICE:-}
      SIGN_ON_PATH: ${SIGN_ON_PATH:-/}
      SIGN_ON_HEADER: ${SIGN_ON_HEADER:-Remote-User}
      XDG_CONFIG_HOME: /data/config
      XDG_DATA_HOME: /data
    volumes:
      - ./Caddyfile:/etc/caddy/Caddyfile:ro
      - ./certs:/certs:ro
      - proxy:/data
    ports: ["${HTTPS_PORT:-443}:443", "${HTTP_PORT:-80}:80"]
    networks:
      default:
        # The policy trusts this one address. The host and its published ports arrive from the gateway's.
        ipv4_address: ${NETWORK:-172.30.87}.200

networks:
  default:
    ipam:
      config:
        - subnet: ${NETWORK:-172.30.87}.0/24
          # No other container is handed the proxy's address, even while the proxy is down.
          ip_range: ${NETWORK:-172.30.87}.0/25

volumes:
  home:
  cache:
  proxy:
