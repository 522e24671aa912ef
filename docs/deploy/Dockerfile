# From the top of the repository: docker build -f docs/deploy/Dockerfile -t ringmill .
FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked && strip --strip-debug target/release/ringmill target/release/loadgen

FROM debian:bookworm-slim
COPY --from=build /src/target/release/ringmill /src/target/release/loadgen /usr/local/bin/
RUN install -d -o 10001 -g 10001 /var/lib/ringmill
USER 10001:10001
# These are beyond loopback, so it starts only when given a login or --auth none.
ENV RINGMILL_DATA_DIR=/var/lib/ringmill RINGMILL_LISTEN=0.0.0.0:9092 RINGMILL_HTTP=0.0.0.0:8082
VOLUME /var/lib/ringmill
EXPOSE 9092 8082
ENTRYPOINT ["ringmill"]
CMD ["serve"]
