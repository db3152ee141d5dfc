# From the source:  docker build -f deploy/Dockerfile -t berth .
# From a package:   docker build -f deploy/Dockerfile -t berth --target packaged DIRECTORY_WITH_THE_DEB
ARG BASE=debian:bookworm-slim
ARG RUST=rust:1-bookworm

FROM ${BASE} AS base
CMD ["berth", "demo"]

FROM base AS packaged
COPY berth_*.deb /tmp/
RUN dpkg --install /tmp/berth_*.deb && rm /tmp/berth_*.deb

FROM ${RUST} AS build
WORKDIR /src
COPY . .
RUN cargo build --locked --release -p berth && deploy/debian/build target/release/berth /tmp

FROM base
COPY --from=build /tmp/berth_*.deb /tmp/
RUN dpkg --install /tmp/berth_*.deb && rm /tmp/berth_*.deb
