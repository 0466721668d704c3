# With --build-arg PRESET=claude (or codex, gemini, opencode), the image has that agent and runs it.
ARG BASE=debian:bookworm-slim

FROM ${BASE} AS system
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates python3 tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --no-create-home agent \
    && useradd --uid 10002 --create-home tools \
    && chmod 700 /home/tools

FROM system AS build
RUN apt-get update && apt-get install -y --no-install-recommends python3-pip python3-venv
COPY pyproject.toml constraints.txt README.md /src/
COPY supervisor /src/supervisor
RUN python3 -m venv --without-pip /opt/supervisor \
    && pip --python /opt/supervisor/bin/python install --no-cache-dir -c /src/constraints.txt /src

FROM build AS coding-agent
ARG PRESET=
COPY scripts/install-agent /src/
RUN mkdir /opt/agent \
    && if [ -n "$PRESET" ] && [ "$PRESET" != demo ]; then \
        pip --python /opt/supervisor/bin/python install --no-cache-dir py-rattler==0.30.0 \
        && /opt/supervisor/bin/python /src/install-agent "$PRESET" /opt/agent; \
    fi

FROM system
ARG PRESET=
RUN if [ -n "$PRESET" ]; then \
        apt-get update \
        && apt-get install -y --no-install-recommends bubblewrap curl git iproute2 nftables procps \
            python3-venv ripgrep \
        && rm -rf /var/lib/apt/lists/*; \
    fi
COPY --from=coding-agent /opt/agent /opt/agent
COPY --from=build /opt/supervisor /opt/supervisor
RUN ln -s /opt/supervisor/bin/supervisor /usr/local/bin/ \
    && if [ -d /opt/agent/bin ]; then ln -s /opt/agent/bin/* /usr/local/bin/; fi

# Install your own agent, or more tools for a preset's, here. For example:
# RUN apt-get update && apt-get install -y --no-install-recommends build-essential

# Bytecode that is missing or stale would be compiled again each time that a Machine wakes.
RUN python3 -m compileall -q /usr/lib/python3.* /opt/supervisor/lib

COPY deploy /app
RUN chmod -R u=rwX,go=rX /app
WORKDIR /app
# The supervisor stays root so that it can give the agent and the tool servers users of their own.
ENV SUPERVISOR_AGENT_USER=agent \
    SUPERVISOR_SERVER_USER=tools \
    SUPERVISOR_STATE_DIR=/data/supervisor
# Without a preset both are empty, which is the same as not set.
ENV SUPERVISOR_PRESET=${PRESET} \
    SUPERVISOR_NETWORK=${PRESET:+ask}
VOLUME /data
EXPOSE 8080
ENTRYPOINT ["tini", "-s", "--"]
CMD ["supervisor", "serve", "--host", "0.0.0.0"]
