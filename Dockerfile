# Any Debian image with Python 3.14 or later and its venv module will do. The voice extra has no build for 3.15.
ARG BASE=python:3.14-slim-trixie
# Debian's own Node is several versions behind.
ARG NODE=node:26-trixie-slim

FROM ${NODE} AS node

FROM ${BASE} AS build
WORKDIR /src
COPY requirements.txt requirements-dev.txt ./
RUN python3 -m venv /app && /app/bin/pip install --no-cache-dir -r requirements.txt
COPY . .
# Add voice to transcribe here
ARG EXTRAS=postgres,bedrock,vertex,slack,matrix
# Set it to 1 for the browser tool
ARG BROWSER=""
RUN if [ "${BROWSER}" = 1 ]; then EXTRAS="${EXTRAS:+${EXTRAS},}browser"; fi \
    && /app/bin/pip install --no-cache-dir -c requirements-dev.txt ".[${EXTRAS}]"

FROM ${BASE}
# More Debian packages for the agent's shell, such as "make gcc ffmpeg"
ARG PACKAGES=""
ARG BROWSER=""
# libnss-unknown gives any uid a name, which ssh needs, and $HOME as its home, so ssh finds the workspace's keys.
# It comes last: with it every uid seems taken, so a package that adds a user, as Chromium's dbus does, fails.
# Debian drops a version when it publishes a fix, so pins would break the build. PACKAGES is split on purpose.
# hadolint ignore=DL3008,SC2086
RUN if [ "${BROWSER}" = 1 ]; then \
        PACKAGES="${PACKAGES} chromium fonts-liberation fonts-noto-color-emoji fonts-wqy-microhei"; \
    fi \
    && apt-get update \
    && apt-get install -y --no-install-recommends \
        ca-certificates curl git jq libatomic1 openssh-client procps ripgrep tini ${PACKAGES} \
    && apt-get install -y --no-install-recommends libnss-unknown \
    && rm -rf /var/lib/apt/lists/* \
    && install -d -m 1777 /data \
    && ln -s /app/bin/agentbot /usr/local/bin/agentbot
COPY --from=node /usr/local/bin /usr/local/bin
COPY --from=node /usr/local/lib/node_modules /usr/local/lib/node_modules
COPY --from=build /app /app

# Any uid can write to the volume, and makes its private data folder there.
ENV HOME=/data AGENTBOT_DATA_DIR=/data/agentbot LANG=C.UTF-8
USER 1000:1000
WORKDIR /data
VOLUME /data
HEALTHCHECK --interval=30s --timeout=5s --start-period=30s \
    CMD ["curl", "--fail", "--silent", "--noproxy", "*", "http://127.0.0.1:8765/healthz"]
ENTRYPOINT ["tini", "--", "agentbot"]
CMD ["run"]
