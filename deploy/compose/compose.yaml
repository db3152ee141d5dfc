# Three controllers and two nodes, which form a cluster by themselves. See docs/install.md.
x-host: &host
  image: ${BERTH_IMAGE:-berth}
  init: true
  restart: on-failure
  entrypoint: /compose/host
  working_dir: /work
  environment:
    BERTH_SOCKET: /var/lib/berth/agent.sock

services:
  ctl1:
    <<: *host
    hostname: ctl1
    command: founder
    volumes: ["ctl1:/var/lib/berth", "tokens:/tokens", "work:/work", ".:/compose:ro"]
  ctl2:
    <<: *host
    hostname: ctl2
    command: controller
    volumes: ["ctl2:/var/lib/berth", "tokens:/tokens", "work:/work", ".:/compose:ro"]
  ctl3:
    <<: *host
    hostname: ctl3
    command: controller
    volumes: ["ctl3:/var/lib/berth", "tokens:/tokens", "work:/work", ".:/compose:ro"]
  n1:
    <<: *host
    hostname: n1
    command: node
    volumes: ["n1:/var/lib/berth", "tokens:/tokens", "work:/work", ".:/compose:ro"]
  n2:
    <<: *host
    hostname: n2
    command: node
    volumes: ["n2:/var/lib/berth", "tokens:/tokens", "work:/work", ".:/compose:ro"]

volumes:
  ctl1:
  ctl2:
  ctl3:
  n1:
  n2:
  tokens:
  work:
