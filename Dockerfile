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

FROM system
COPY --from=build /opt/supervisor /opt/supervisor
RUN ln -s /opt/supervisor/bin/supervisor /usr/local/bin/

# Install your agent and its tools here, for example:
# RUN apt-get update && apt-get install -y --no-install-recommends git nodejs npm

COPY deploy /app
RUN chmod -R u=rwX,go=rX /app
WORKDIR /app
# The supervisor stays root so that it can give the agent and the tool servers users of their own.
ENV SUPERVISOR_AGENT_USER=agent \
    SUPERVISOR_SERVER_USER=tools \
    SUPERVISOR_STATE_DIR=/data/supervisor
VOLUME /data
EXPOSE 8080
ENTRYPOINT ["tini", "-s", "--"]
CMD ["supervisor", "serve", "--host", "0.0.0.0"]
