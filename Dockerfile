FROM python:3.11-slim AS build
COPY . /source
RUN python -m venv /opt/sidecar \
    && /opt/sidecar/bin/pip install --no-cache-dir --constraint /source/constraints.txt /source

FROM python:3.11-slim
COPY --from=build /opt/sidecar /opt/sidecar
ENV PATH=/opt/sidecar/bin:$PATH
ENV SIDECAR_HOST=0.0.0.0
USER 65532:65532
EXPOSE 8100
HEALTHCHECK CMD ["python", "-c", "import os, urllib.request as u; u.urlopen(f'http://127.0.0.1:{os.getenv(\"SIDECAR_PORT\", 8100)}/sidecar/healthz')"]
ENTRYPOINT ["sidecar"]
CMD ["serve"]
