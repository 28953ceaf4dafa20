# Each server works on a copy in memory, and ends by itself if the run that started it was killed.
x-server: &server
  image: ${FUMEHOOD_SERVERS_IMAGE}
  network_mode: bridge
  tmpfs: /data
  stop_signal: SIGKILL

services:
  postgres:
    <<: *server
    ports: ["127.0.0.1::5432"]
    command:
      - sh
      - -c
      - >-
        cp -a /opt/servers/postgres /data && exec timeout 1h runuser -u nobody --
        /opt/servers/bin/postgres -D /data/postgres -h '*' -k /tmp -c fsync=off -c jit=off
  mariadb:
    <<: *server
    ports: ["127.0.0.1::3306"]
    command:
      - sh
      - -c
      - >-
        cp -a /opt/servers/mariadb /data && exec timeout 1h mariadbd --no-defaults --user=nobody
        --datadir=/data/mariadb --socket=/tmp/mariadb.sock --skip-name-resolve
        --innodb-log-file-size=16M --character-set-server=utf8mb4
