# Put auricle.toml and a .env file with AURICLE_TOKEN and TZ in this directory. See docs/serve.md.
services:
  auricle:
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    command: /etc/auricle.toml
    restart: unless-stopped
    environment:
      AURICLE_TOKEN: ${AURICLE_TOKEN:?Set it to a long random string}
      TZ: ${TZ:?Set it to the home's time zone, such as Europe/Berlin}
    ports:
      - 127.0.0.1:8750:8750 # Use 8750:8750 to admit other devices.
    volumes:
      - data:/data
      - ./auricle.toml:/etc/auricle.toml:ro
      # - /srv/recordings:/recordings:ro
    # For microphones:
    # devices: [/dev/snd]
volumes:
  data:
