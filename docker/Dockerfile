# Build from the root of the repository: docker build --file docker/Dockerfile --target cpu .
ARG BASE=python:3.12-slim-bookworm

# The compiler is large, so it stays in this stage.
FROM $BASE AS wheel
WORKDIR /gpuboost
COPY README.md hatch_build.py pyproject.toml ./
COPY gpuboost gpuboost
RUN --mount=type=cache,target=/root/.cache/pip python3 -m pip wheel --no-deps --wheel-dir /wheel .

# LightGBM needs libgomp1, and git tells the benchmark which commit it measures.
FROM $BASE AS common
RUN apt-get update \
    && apt-get install --yes --no-install-recommends git libgomp1 \
    && rm -rf /var/lib/apt/lists/*
WORKDIR /gpuboost
COPY --from=wheel /wheel /wheel
COPY pyproject.toml ./
COPY docker/install.sh docker/

# In both images, the checkout is copied last, so that a change to the benchmark installs nothing again. It is then
# compiled to bytecode, as pip does for the peers, or else the first process would be timed doing that.

# The base needs no CUDA toolkit. NVIDIA's Container Toolkit mounts the driver, and the rest comes from PyPI.
FROM common AS cuda
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
RUN --mount=type=cache,target=/root/.cache/pip docker/install.sh cuda /opt/venv /wheel/*.whl
COPY . .
RUN python3 -m compileall -q benchmarks gpuboost
ENTRYPOINT ["docker/entry.sh", "cuda", "/opt/venv", "--out", "/results"]

FROM common AS cpu
RUN --mount=type=cache,target=/root/.cache/pip docker/install.sh cpu /opt/venv /wheel/*.whl
COPY . .
RUN python3 -m compileall -q benchmarks gpuboost
ENTRYPOINT ["docker/entry.sh", "cpu", "/opt/venv", "--out", "/results"]
