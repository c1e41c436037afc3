# An image for `echo-bench launch gke --image`, whose hosts start without downloading packages.
# Build it in the root of a clone, for your own Python's version and for `tpu` or `cuda`:
#
#   docker build -f examples/Dockerfile --build-arg PYTHON=3.12 --build-arg EXTRA=tpu -t IMAGE .
FROM google/cloud-sdk:slim
ARG PYTHON=3.12
ARG EXTRA=tpu

RUN python3 -m pip install --no-cache-dir --target /opt/uv uv
ENV PATH=/opt/uv/bin:$PATH

# A host installs the launch's own code and versions. This fills the cache that it installs from.
COPY pyproject.toml /tmp/
RUN uv venv --no-project --python "$PYTHON" /tmp/venv \
 && uv pip install --python /tmp/venv --requirements /tmp/pyproject.toml --extra gcs --extra "$EXTRA" \
 && rm -r /tmp/venv
