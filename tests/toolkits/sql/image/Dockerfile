# PostgreSQL and MariaDB from the distribution's packages, for the tests and benchmarks alone.
ARG BASE
FROM ${BASE}
COPY . /opt/servers
RUN sh /opt/servers/install.sh
