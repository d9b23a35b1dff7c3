# Targets: cpu (the default) and cuda. See docs/deployment.md.

# Any glibc image whose python3 is 3.11 or later and has venv. onnxruntime has no musl build.
ARG BASE=python:3.13.16-slim-trixie

FROM ${BASE} AS build
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
RUN python3 -m venv /opt/ndserve
WORKDIR /src
COPY pyproject.toml constraints.txt ./
# Dependencies get a layer of their own, so that a change of code does not fetch them again.
RUN python3 -c "import pathlib, tomllib; \
project = tomllib.loads(pathlib.Path('pyproject.toml').read_text())['project']; \
lists = {'core': project['dependencies'], **project['optional-dependencies']}; \
[pathlib.Path(name + '.txt').write_text('\n'.join(lines)) for name, lines in lists.items()]"

FROM build AS cpu-dependencies
# On x86-64 the package asks for the GPU build of onnxruntime, which is five times the size.
RUN sed -i 's/^onnxruntime-gpu/onnxruntime/' core.txt constraints.txt \
    && /opt/ndserve/bin/pip install -c constraints.txt -r core.txt -r otel.txt -r grpc.txt

FROM build AS cuda-dependencies
RUN /opt/ndserve/bin/pip install -c constraints.txt -r core.txt -r otel.txt -r grpc.txt -r cuda.txt

FROM build AS package
RUN /opt/ndserve/bin/pip install -c constraints.txt hatchling
COPY . .
RUN /opt/ndserve/bin/hatchling build --target wheel \
    && /opt/ndserve/bin/pip install --no-deps --root /package dist/*.whl

FROM ${BASE} AS runtime
COPY deploy/healthcheck.py /opt/healthcheck.py
# For models from the hub. A new named volume takes its owner from the folder that it is mounted on.
RUN install -d -o 10001 -g 10001 /cache
ENV PATH=/opt/ndserve/bin:$PATH \
    HF_HOME=/cache \
    ORT_DISABLE_TELEMETRY=1 \
    NDSERVE_HOST=0.0.0.0
# Numeric, so that Kubernetes can verify runAsNonRoot.
USER 10001:10001
EXPOSE 8080
HEALTHCHECK --interval=15s --timeout=10s --start-period=2m CMD ["python3", "/opt/healthcheck.py"]
# No shell in between, so that SIGTERM reaches the server.
ENTRYPOINT ["ndserve"]
CMD ["serve"]

FROM runtime AS cuda
# Whoever chose this image wants to hear of a missing GPU, not to be served by the CPU.
ENV NDSERVE_DEVICE=cuda \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility
COPY --from=cuda-dependencies /opt/ndserve /opt/ndserve
COPY --from=package /package/opt/ndserve /opt/ndserve

FROM runtime AS cpu
COPY --from=cpu-dependencies /opt/ndserve /opt/ndserve
COPY --from=package /package/opt/ndserve /opt/ndserve
