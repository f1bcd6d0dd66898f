# From the top of the repository: docker build -f deploy/Dockerfile -t rayledger:0.1.0 .
FROM python:3.11-slim
RUN --mount=target=/src pip install --no-cache-dir --constraint /src/constraints.txt /src
USER 65532:65532
ENTRYPOINT ["rayledger"]
