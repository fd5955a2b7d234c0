# From the repository's root:  docker build -f deploy/Dockerfile -t evalstream:0.2.0 .
FROM python:3.11.14-slim-bookworm AS build
RUN python -m venv /opt/evalstream
ENV PATH="/opt/evalstream/bin:$PATH"
WORKDIR /src
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY pipeline pipeline
# For ONNX models:  --build-arg EXTRAS=learn
ARG EXTRAS=""
RUN pip install --no-cache-dir -c constraints.txt ".${EXTRAS:+[$EXTRAS]}"

FROM python:3.11.14-slim-bookworm
RUN useradd --uid 10001 --no-create-home --shell /usr/sbin/nologin evalstream
COPY --from=build /opt/evalstream /opt/evalstream
# A container's loopback is out of a scraper's reach, so the worker listens on every interface.
ENV PATH="/opt/evalstream/bin:$PATH" \
    PYTHONUNBUFFERED=1 \
    EVALSTREAM_HTTP__HOST=0.0.0.0
# Mount evalstream.yaml here.
WORKDIR /etc/evalstream
# A number, so that Kubernetes can verify runAsNonRoot.
USER 10001
EXPOSE 6066
HEALTHCHECK --interval=10s --timeout=5s --start-period=60s \
    CMD ["python", "-c", "import urllib.request as r; r.build_opener(r.ProxyHandler({})).open('http://127.0.0.1:6066/readyz', timeout=4)"]
ENTRYPOINT ["evalstream"]
CMD ["worker"]
