# The image that charts/trimtab runs. docs/operator.md says how to build and push it.
ARG BASE=python:3.11-slim
FROM ${BASE}

# Add "[aws]", "[google]" or "[azure]" to sign in to that cloud's managed Prometheus.
ARG EXTRAS=""
COPY pyproject.toml requirements-dev.txt README.md LICENSE /usr/src/trimtab/
COPY src /usr/src/trimtab/src
# The loops' machine code is made here, and `generic` makes it fit every CPU of this architecture.
ENV NUMBA_CACHE_DIR=/opt/trimtab/machine-code \
    NUMBA_CPU_NAME=generic
# A read-only pod cannot keep bytecode, so it is made here for what a pod uses. The import makes
# that of the standard library, which the official image leaves out.
RUN python -m venv /opt/trimtab \
    && /opt/trimtab/bin/pip install --no-cache-dir --no-compile --disable-pip-version-check \
        --constraint /usr/src/trimtab/requirements-dev.txt "/usr/src/trimtab${EXTRAS}" \
    && /opt/trimtab/bin/python -m compileall -q \
        -x '/(tests|cuda|f2py|narwhals|pip|plotly|pyarrow|pygments/lexers|setuptools)/' /opt/trimtab/lib \
    && /opt/trimtab/bin/python -c 'import trimtab.cli, trimtab.operator.main' \
    && /opt/trimtab/bin/python -m trimtab.base.machine_code \
    && mkdir -p /var/lib/trimtab && chown 65532:65532 /var/lib/trimtab

ENV PATH=/opt/trimtab/bin:$PATH \
    TRIMTAB_CACHE_DIR=/var/lib/trimtab/cache \
    TRIMTAB_DATA_DIR=/var/lib/trimtab/data \
    OPENBLAS_NUM_THREADS=1 \
    HOME=/tmp
USER 65532:65532
ENTRYPOINT ["trimtab"]
