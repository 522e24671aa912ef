# Three nodes on one machine, for clients on that machine: docker compose up --build
name: ringmill

x-node: &node
  build:
    context: ../..
    dockerfile: docs/deploy/Dockerfile
  environment:
    # No logins: the ports are published only on this machine's loopback, and other containers
    # reach them only on this project's network. See security.md before you change either.
    RINGMILL_AUTH: none
    RINGMILL_SEEDS: node1:7000,node2:7000,node3:7000
    RINGMILL_SHARDS: "2"
    RINGMILL_MEMORY: 512MiB
  # Add seccomp=seccomp.json to let the nodes use io_uring.
  security_opt: [no-new-privileges]
  cap_drop: [ALL]
  read_only: true
  restart: on-failure
  stop_grace_period: 60s

services:
  node1:
    <<: *node
    command: >-
      serve --node-id 1 --cluster-listen node1:7000
      --listen 0.0.0.0:9092 --advertise localhost:9092 --http 0.0.0.0:8082
    ports: ["127.0.0.1:9092:9092", "127.0.0.1:8082:8082"]
    volumes: ["node1:/var/lib/ringmill"]
  node2:
    <<: *node
    command: >-
      serve --node-id 2 --cluster-listen node2:7000
      --listen 0.0.0.0:9093 --advertise localhost:9093 --http 0.0.0.0:8083
    ports: ["127.0.0.1:9093:9093", "127.0.0.1:8083:8083"]
    volumes: ["node2:/var/lib/ringmill"]
  node3:
    <<: *node
    command: >-
      serve --node-id 3 --cluster-listen node3:7000
      --listen 0.0.0.0:9094 --advertise localhost:9094 --http 0.0.0.0:8084
    ports: ["127.0.0.1:9094:9094", "127.0.0.1:8084:8084"]
    volumes: ["node3:/var/lib/ringmill"]

volumes:
  node1:
  node2:
  node3:
