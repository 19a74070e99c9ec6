FROM python:3.11-slim

# Ensue compiles its fast kernels on first use, and is slower without a compiler.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends gcc libc6-dev \
    && rm -rf /var/lib/apt/lists/*

# PyTorch's CPU build is gigabytes smaller than the default one.
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
COPY constraints.txt /source/
RUN pip install --no-cache-dir --index-url "$TORCH_INDEX" "$(grep '^torch==' /source/constraints.txt)"

COPY pyproject.toml README.md LICENSE /source/
COPY src /source/src
RUN pip install --no-cache-dir --constraint /source/constraints.txt "/source[serve,postgres]"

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
