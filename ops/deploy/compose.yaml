# wakelog.toml, the data and the workspace are in ./agent. Secrets are in ./wakelog.env.
services:
  wakelog:
    build:
      context: ../..
      dockerfile: ops/deploy/Dockerfile
    env_file:
      - path: wakelog.env
        required: false
    volumes:
      - ./agent:/agent
    ports:
      - "127.0.0.1:8770:8770"
    init: true
    restart: unless-stopped
    stop_grace_period: 60s
