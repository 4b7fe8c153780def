# From the project's root: docker build -f deploy/Dockerfile -t thinkgate:0.1.0 .
# Another base must run as root, and have /bin/sh, `install` from coreutils, the system's C library (glibc),
# and on its PATH a `python` of 3.11 or later with the venv and ensurepip modules.
ARG BASE=python:3.14-slim

FROM ${BASE} AS build
WORKDIR /src
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY proxy proxy
RUN python -m venv /opt/thinkgate
RUN /opt/thinkgate/bin/pip install --no-cache-dir -c constraints.txt ".[otel,redis,tokenizer]"

FROM ${BASE}
COPY --from=build /opt/thinkgate /opt/thinkgate
RUN install -d -o 10001 -g 10001 -m 700 /var/lib/thinkgate
# The root can be read-only: thinkgate writes only to this folder and, with several workers, to /tmp.
ENV PATH=/opt/thinkgate/bin:$PATH XDG_STATE_HOME=/var/lib HF_HOME=/var/lib/thinkgate/huggingface THINKGATE_HOST=0.0.0.0
USER 10001:10001
VOLUME /var/lib/thinkgate
EXPOSE 8400
ENTRYPOINT ["thinkgate"]
CMD ["serve", "--demo"]
