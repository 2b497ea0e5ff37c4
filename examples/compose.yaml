# vox8 beside Home Assistant:  VOXCPM_API_KEY=secret docker compose -f examples/compose.yaml up --build
# Then add the Wyoming Protocol integration, with host 127.0.0.1 and port 10200.
services:
  vox8:
    build:
      context: ..
      args:
        FLAVOR: cublas12 # For cpu, also remove `deploy`.
    command: [serve, --wyoming-port, "10200", --wyoming-host, 0.0.0.0]
    environment:
      VOXCPM_API_KEY: ${VOXCPM_API_KEY:?choose a key for the page and the HTTP APIs}
    ports:
      - 8080:8080
      - 127.0.0.1:10200:10200 # Wyoming has no key, so it is published on this machine only.
    volumes:
      - models:/models
      - voices:/data
    deploy:
      resources:
        reservations:
          devices:
            - { driver: nvidia, count: 1, capabilities: [gpu] }
    init: true
    stop_grace_period: 15s
    restart: unless-stopped

  homeassistant:
    image: homeassistant/home-assistant:stable
    network_mode: host
    volumes:
      - homeassistant:/config
    restart: unless-stopped

volumes:
  models:
  voices:
  homeassistant:
