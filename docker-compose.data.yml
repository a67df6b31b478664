# A study on your own files. docs/coordinator.md describes the directory and the variables.
#   FEDLANTERN_STUDY=./my-study docker compose -f docker-compose.yml -f docker-compose.data.yml up
name: fedlantern-data # so that these sites share no volume with the demo's

x-input: &input
  type: bind
  read_only: true
  bind: {create_host_path: false}

x-encoder: &encoder
  <<: *input
  source: ${FEDLANTERN_ENCODER:-/dev/null}
  target: /opt/encoder

x-site-command: &site-command >-
  fedlantern site /srv/site --page-bind 0.0.0.0 --data "/srv/data/${FEDLANTERN_DATA:-data.csv}"
  ${FEDLANTERN_ANSWERS:+--answers "/srv/data/${FEDLANTERN_ANSWERS}"}

services:
  provision:
    command: fedlantern provision --host server --sites site-a,site-b,site-c --out /srv/federation

  study:
    command: fedlantern run /srv/server --study /srv/study.toml --out /srv/runs --resume
    volumes:
      - <<: *input
        source: ${FEDLANTERN_STUDY:?name the directory that holds study.toml}/study.toml
        target: /srv/study.toml

  site-a:
    command: *site-command
    volumes: [{<<: *input, source: "${FEDLANTERN_STUDY}/site-a", target: /srv/data}, *encoder]

  site-b:
    command: *site-command
    volumes: [{<<: *input, source: "${FEDLANTERN_STUDY}/site-b", target: /srv/data}, *encoder]

  site-c:
    command: *site-command
    volumes: [{<<: *input, source: "${FEDLANTERN_STUDY}/site-c", target: /srv/data}, *encoder]
