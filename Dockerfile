# Any glibc image whose python3 is 3.11 or later and has venv. onnxruntime has no musl build.
ARG BASE=python:3.13-slim-trixie

FROM ${BASE} AS build
# "cuda" adds NVIDIA's libraries, about 2 GB.
ARG EXTRAS=""
WORKDIR /src
COPY . .
RUN python3 -m venv /opt/ndserve \
    && /opt/ndserve/bin/pip install --no-cache-dir --constraint constraints.txt ".${EXTRAS:+[$EXTRAS]}"

FROM ${BASE}
COPY --from=build /opt/ndserve /opt/ndserve
ENV PATH=/opt/ndserve/bin:$PATH \
    ORT_DISABLE_TELEMETRY=1 \
    NDSERVE_HOST=0.0.0.0
# Numeric, so that Kubernetes can verify runAsNonRoot.
USER 10001:10001
EXPOSE 8080
# http.client, since the image has no curl and urllib would follow HTTP_PROXY.
HEALTHCHECK --interval=15s --timeout=5s --start-period=20s CMD ["python3", "-c", "\
import http.client, os, sys; \
server = http.client.HTTPConnection('127.0.0.1', int(os.getenv('NDSERVE_PORT') or 8080)); \
server.request('GET', '/v2/health/live'); \
sys.exit(server.getresponse().status != 200)"]
ENTRYPOINT ["ndserve"]
CMD ["serve"]
