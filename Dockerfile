ARG BUILD_IMAGE=rust:1.95.0-slim-bookworm
ARG RUNTIME_IMAGE=debian:12.15-slim

FROM ${BUILD_IMAGE} AS build
WORKDIR /build
# The dependencies get a layer of their own, so that a change to the source does not rebuild them.
COPY Cargo.toml Cargo.lock build.rs ./
RUN mkdir src && echo 'fn main() {}' >src/main.rs && cargo build --release --locked
COPY config config
COPY src src
RUN touch src/main.rs && cargo build --release --locked

FROM ${RUNTIME_IMAGE}
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /build/target/release/idemtoken /usr/local/bin/
RUN install -d -o 10001 -g 10001 /data
USER 10001:10001
WORKDIR /data
# Applies config/container.toml: listen on every interface, and no store until one is named.
ENV IDEMTOKEN_CONTAINER=1
EXPOSE 8080
HEALTHCHECK --interval=5s --timeout=5s --start-period=10s CMD ["idemtoken", "healthcheck"]
ENTRYPOINT ["idemtoken"]
