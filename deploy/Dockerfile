# Build from the repository's root: docker build -f deploy/Dockerfile -t auricle .
FROM python:3.12-slim
RUN apt-get update && apt-get install -y --no-install-recommends libportaudio2 tzdata && rm -rf /var/lib/apt/lists/*
RUN --mount=target=/source pip install --no-cache-dir /source
RUN useradd --uid 1000 --create-home --groups audio auricle && install -d -o auricle -m 700 /data
USER auricle
VOLUME /data
EXPOSE 8750
HEALTHCHECK CMD ["python", "-c", "import os, urllib.request as r; token = os.environ.get('AURICLE_TOKEN') or open('/data/token').read().strip(); r.urlopen(r.Request('http://127.0.0.1:8750/healthz', headers={'Authorization': 'Bearer ' + token}))"]
# The published port decides who can connect.
ENTRYPOINT ["auricle", "serve", "--data", "/data", "--host", "0.0.0.0"]
