FROM python:3.14-slim

# The default is PyTorch's CPU build. docker-compose.gpu.yml takes PyPI's, with CUDA.
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
# The image's user cannot write bytecode, and without it each start is several times slower.
ENV UV_COMPILE_BYTECODE=1 UV_NO_CACHE=1 PYTHONUNBUFFERED=1
ENV VIRTUAL_ENV=/opt/venv PATH=/opt/venv/bin:$PATH

# The base image comes without bytecode for the standard library.
RUN python -m compileall -q -x 'site-packages|/tests?/' "$(python -c 'import os; print(os.path.dirname(os.__file__))')"

# A new volume takes its owner from the directory that it is mounted on.
RUN useradd --create-home --uid 1000 --user-group fedlantern \
    && mkdir -p /srv/runs /srv/server /srv/site /srv/federation/server \
        /srv/federation/site-a /srv/federation/site-b /srv/federation/site-c \
    && chown -R fedlantern /srv

# Dependencies come before the source, so that a source change rebuilds only the last layers.
COPY constraints.txt /src/
RUN python -m venv /opt/venv && pip install --no-cache-dir -c /src/constraints.txt uv
RUN uv pip install --no-deps -c /src/constraints.txt ${TORCH_INDEX:+--default-index $TORCH_INDEX} torch \
    && uv pip install -c /src/constraints.txt torch
COPY pyproject.toml /src/
RUN uv pip install -c /src/constraints.txt -r /src/pyproject.toml --extra dp-sgd
COPY . /src
RUN uv pip install --no-deps /src

USER 1000:1000
WORKDIR /srv
CMD ["fedlantern", "--help"]
