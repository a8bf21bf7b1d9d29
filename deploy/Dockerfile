# One image for control, workers and reservation pods. From the checkout's root:
#   docker build -f deploy/Dockerfile -t spacebox .
ARG BASE=debian:trixie-slim
# An image made earlier with `--target libraries` may stand in for that stage. The rest needs no network.
ARG LIBRARIES=libraries

FROM ${BASE} AS libraries
# What set-up would otherwise install in each new worker pod, and the console's terminal.
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        ca-certificates debian-archive-keyring e2fsprogs erofs-utils gpg iproute2 mmdebstrap nftables \
        node-xterm python3 python3-venv skopeo zstd \
    && apt-get clean \
    && rm -rf /var/lib/apt/lists/*
ARG PIP_INDEX_URL
COPY requirements.lock /opt/spacebox/
RUN python3 -m venv /opt/spacebox \
    && /opt/spacebox/bin/pip install --no-cache-dir --require-hashes --no-deps -r /opt/spacebox/requirements.lock

FROM ${LIBRARIES}
COPY src/spacebox /opt/spacebox/src/spacebox
RUN echo /opt/spacebox/src > "$(echo /opt/spacebox/lib/python3*/site-packages)/spacebox.pth" \
    && /opt/spacebox/bin/python -m compileall -q /opt/spacebox/src \
    && chmod -R a+rX,go-w /opt/spacebox/src \
    && printf '#!/bin/sh\nexec /opt/spacebox/bin/python -P -m spacebox "$@"\n' > /usr/local/bin/spacebox \
    && chmod 755 /usr/local/bin/spacebox \
    && useradd --uid 60700 --user-group --create-home --home-dir /var/lib/spacebox --skel /dev/null spacebox
ENV SPACE_HOME=/var/lib/spacebox SPACE_CACHE=/var/cache/spacebox LC_ALL=C.UTF-8
# A worker has to be started as root.
USER 60700:60700
EXPOSE 8080 8090 8443
ENTRYPOINT ["spacebox"]
CMD ["control"]
