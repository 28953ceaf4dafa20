# Installs both servers and initialises their data, so that a container has only to copy it and start.
set -eu
cd /opt/servers

# A bootstrapped base has no apt, so there the host has fetched the packages.
if [ ! -d archives ]; then
    mkdir -p archives/partial
    apt-get update
    apt-get install -y --download-only --no-install-recommends -o Dir::Cache::archives="$PWD/archives" $(cat packages)
fi
# Only unpacked: their own scripts would set up services and data that nothing here uses.
for package in archives/*.deb; do
    dpkg-deb --fsys-tarfile "$package" | tar -x -C / --keep-directory-symlink --exclude=./usr/share/doc
done
ldconfig
rm -rf archives /var/lib/apt/lists/*
ln -s /usr/lib/postgresql/*/bin /opt/servers/bin

install -d -o nobody /opt/servers/postgres /opt/servers/mariadb
echo fumehood-admin > /tmp/password
runuser -u nobody -- /opt/servers/bin/initdb --pgdata /opt/servers/postgres --username admin \
    --pwfile /tmp/password --auth scram-sha-256 --encoding UTF8 --locale C.UTF-8 --no-sync
echo 'host all all all scram-sha-256' >> /opt/servers/postgres/pg_hba.conf

cat > /tmp/account.sql <<'SQL'
FLUSH PRIVILEGES;
CREATE USER admin@'%' IDENTIFIED BY 'fumehood-admin';
GRANT ALL ON *.* TO admin@'%' WITH GRANT OPTION;
SQL
mariadb-install-db --no-defaults --user=nobody --datadir=/opt/servers/mariadb --skip-test-db \
    --innodb-log-file-size=16M --extra-file=/tmp/account.sql
