# The wheel holds the compiled kernels, so only this stage needs a compiler.
FROM python:3.11 AS wheel
COPY pyproject.toml setup.py README.md LICENSE /source/
COPY src /source/src
RUN pip wheel --no-deps --wheel-dir /wheel /source

FROM python:3.11-slim

# PyTorch's CPU build is gigabytes smaller than the default one.
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
COPY constraints.txt /source/
RUN pip install --no-cache-dir --index-url "$TORCH_INDEX" "$(grep '^torch==' /source/constraints.txt)"

RUN --mount=from=wheel,source=/wheel,target=/wheel \
    pip install --no-cache-dir --constraint /source/constraints.txt "$(ls /wheel/*.whl)[serve,postgres]"

RUN useradd --create-home --uid 10001 ensue && install --directory --owner ensue /models /store
USER 10001
WORKDIR /models
# Events outlast the container here. The models' folder may be read-only, or a mount whose locks the host does not share.
VOLUME /store
EXPOSE 8000

# A degraded server still gives lists, and a restart would not mend its store, so any answer counts as healthy.
HEALTHCHECK --interval=10s --timeout=5s --start-period=60s \
    CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8000); c.request('GET', '/health'); assert c.getresponse().status == 200"]
ENTRYPOINT ["ensue"]
CMD ["serve", "shop.ensue", "--host", "0.0.0.0", "--store", "/store/live.db"]
