# From the repository's root: docker build -f ops/deploy/Dockerfile -t wakelog .
FROM python:3.11-slim AS build
RUN pip install --no-cache-dir uv
WORKDIR /source
COPY . .
RUN UV_PROJECT_ENVIRONMENT=/opt/wakelog uv sync --locked --no-dev --no-editable --extra postgres --compile-bytecode

FROM python:3.11-slim
RUN useradd --uid 1000 --create-home --home-dir /agent wakelog
COPY --from=build /opt/wakelog /opt/wakelog
ENV PATH=/opt/wakelog/bin:$PATH
USER wakelog
WORKDIR /agent
EXPOSE 8770
HEALTHCHECK CMD ["python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:8770/healthz')"]
ENTRYPOINT ["wakelog"]
CMD ["serve", "--host", "0.0.0.0", "--json"]
