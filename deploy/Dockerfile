# The image of `fumehood serve`. From the top of a checkout: docker build -f deploy/Dockerfile .
# The base needs Python 3.11+ as python3, with pip 22.3+.
ARG BASE=python:3.13-slim

FROM ${BASE} AS libraries
# A mirror's address may hold a password. It stays in the first two stages, which are not part of the image.
ARG PIP_INDEX_URL
COPY pyproject.toml requirements-dev.txt deploy/requirements.py /source/
RUN python3 -m venv --without-pip /opt/fumehood \
    && python3 /source/requirements.py /source >/tmp/requirements.txt \
    && python3 -m pip --python /opt/fumehood/bin/python install --no-cache-dir --only-binary :all: -r /tmp/requirements.txt

FROM libraries AS package
ARG PIP_INDEX_URL
COPY . /source
RUN /opt/fumehood/bin/python -m pip install --no-cache-dir --no-deps --no-warn-script-location --root /package /source

FROM ${BASE}
ENV PATH=/opt/fumehood/bin:${PATH} LANG=C.UTF-8 FUMEHOOD_HOME=/var/lib/fumehood FUMEHOOD_CACHE=/var/cache/fumehood
# A new volume takes its owner and mode from these folders.
RUN echo "fumehood:x:10001:10001::/tmp:/usr/sbin/nologin" >>/etc/passwd \
    && echo "fumehood:x:10001:" >>/etc/group \
    && install -d -o 10001 -g 10001 -m 700 "$FUMEHOOD_HOME" "$FUMEHOOD_CACHE"
USER 10001:10001
# The first start builds the sandbox's image before it answers. Unlike urllib, http.client ignores HTTP_PROXY.
HEALTHCHECK --interval=15s --timeout=10s --start-period=20m CMD ["python3", "-I", "-S", "-c", \
    "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8000, timeout=9); c.request('GET', '/v1/health'); raise SystemExit(c.getresponse().status != 200)"]
CMD ["fumehood", "serve", "--host", "0.0.0.0"]
COPY --from=libraries /opt/fumehood /opt/fumehood
COPY --from=package /package/opt/fumehood /opt/fumehood
