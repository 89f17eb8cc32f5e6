# One image for jobs, endpoints and the MLflow server. From the repository's root:
#
#   docker build --file deploy/Dockerfile --tag boldcast .
#
# torch brings its own CUDA libraries, so the same image runs with and without GPUs.
FROM python:3.14-slim-bookworm AS build
RUN pip install --no-cache-dir uv && uv venv /opt/boldcast
WORKDIR /source
COPY LICENSE README.md constraints.txt pyproject.toml ./
COPY jobs jobs
COPY platform platform
RUN --mount=type=cache,target=/root/.cache/uv \
    uv pip install --python /opt/boldcast --link-mode copy --compile-bytecode --constraint constraints.txt '.[gs,s3,server]'

FROM python:3.14-slim-bookworm
# KubeRay's own probes call wget.
RUN apt-get update && apt-get install --yes --no-install-recommends wget && rm -r /var/lib/apt/lists/*
# Ray queries cloud metadata addresses at start-up unless its home has ray_bootstrap_config.yaml.
RUN useradd --create-home --uid 1000 boldcast \
    && echo '{}' > /home/boldcast/ray_bootstrap_config.yaml \
    && install --directory --owner boldcast --group boldcast /data
COPY --from=build /opt/boldcast /opt/boldcast
ENV PATH=/opt/boldcast/bin:$PATH \
    BOLDCAST_HOME=/data/boldcast \
    HF_HOME=/data/huggingface
# boldcast sets these for itself, but here `ray start` and `mlflow server` also run without it.
ENV RAY_USAGE_STATS_ENABLED=0 \
    RAY_USAGE_STATS_REPORT_URL=disabled \
    MLFLOW_DISABLE_TELEMETRY=true \
    MLFLOW_MODEL_CATALOG_URI="" \
    MLFLOW_SKIP_PIP_REQUIREMENTS_CHECK=true \
    HF_HUB_DISABLE_TELEMETRY=1
USER 1000
WORKDIR /data
CMD ["boldcast", "--help"]
