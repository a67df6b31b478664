# `docker compose up` runs the demo study over three sites, and leaves runs/compose/report.html.
# docker-compose.data.yml runs a study on your own files.
name: fedlantern

x-fedlantern: &fedlantern
  image: fedlantern # built by the service `provision`
  pull_policy: never
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  environment: &environment
    FLWR_TELEMETRY_ENABLED: "0"
    FLWR_DISABLE_UPDATE_CHECK: "1"

x-health: &health
  interval: 30s
  timeout: 20s
  start_period: 120s

x-site: &site
  <<: *fedlantern
  restart: unless-stopped
  # Without --answers, the queries wait for annotators on the site's page.
  command: >-
    fedlantern site /srv/site --data /srv/site/data.csv --answers /srv/site/answers.csv
    --page-bind 0.0.0.0
  healthcheck:
    <<: *health
    test: [CMD, fedlantern, status, /srv/site]
  depends_on:
    server: {condition: service_healthy}

services:
  # Docker creates a missing host directory as root. This gives runs/ and the run directory to the
  # owner of this file, lets the image's group write in the second, and exits.
  run-folder:
    <<: *fedlantern
    user: "0"
    cap_add: [CHOWN, DAC_OVERRIDE, FOWNER]
    network_mode: none
    environment: {RUN: "runs/${FEDLANTERN_RUN:-compose}"}
    command: >-
      sh -ec 'mkdir -p "$$RUN"; chown --from=0 --reference=owned runs;
      chown --reference=owned "$$RUN"; chgrp 1000 "$$RUN"; chmod ug+rwx "$$RUN"'
    volumes: ["./runs:/srv/runs", "./docker-compose.yml:/srv/owned:ro"]

  provision:
    <<: *fedlantern
    build:
      context: .
      args: [TORCH_INDEX]
    network_mode: none
    command: fedlantern provision --host server --sites site-a,site-b,site-c --out /srv/federation --demo
    volumes:
      - server:/srv/federation/server
      - site-a:/srv/federation/site-a
      - site-b:/srv/federation/site-b
      - site-c:/srv/federation/site-c

  server:
    <<: *fedlantern
    restart: unless-stopped
    command: fedlantern server /srv/server
    ports: ["8443:8443"]
    networks: [site-a, site-b, site-c]
    volumes: &server-volumes ["server:/srv/server", "./runs/${FEDLANTERN_RUN:-compose}:/srv/runs"]
    healthcheck:
      <<: *health
      test: [CMD, fedlantern, status, /srv/server]
    depends_on:
      provision: {condition: service_completed_successfully}
      run-folder: {condition: service_completed_successfully}

  study:
    <<: *fedlantern
    restart: on-failure:5
    network_mode: service:server # Flower's Control API is on the server's loopback alone
    command: fedlantern run /srv/server --study /srv/server/study.toml --out /srv/runs --resume
    volumes: *server-volumes
    depends_on:
      server: {condition: service_healthy, restart: true}

  # A page has the same port in its container as on the host, so its printed address works there.
  site-a:
    <<: *site
    networks: [site-a]
    environment: {<<: *environment, FEDLANTERN_PAGE_PORT: 8081}
    ports: ["127.0.0.1:8081:8081"]
    volumes: ["site-a:/srv/site"]

  site-b:
    <<: *site
    networks: [site-b]
    environment: {<<: *environment, FEDLANTERN_PAGE_PORT: 8082}
    ports: ["127.0.0.1:8082:8082"]
    volumes: ["site-b:/srv/site"]

  site-c:
    <<: *site
    networks: [site-c]
    environment: {<<: *environment, FEDLANTERN_PAGE_PORT: 8083}
    ports: ["127.0.0.1:8083:8083"]
    volumes: ["site-c:/srv/site"]

networks: {site-a: {}, site-b: {}, site-c: {}}
volumes: {server: {}, site-a: {}, site-b: {}, site-c: {}}
