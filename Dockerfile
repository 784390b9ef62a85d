# The same image as `make image`, for any platform that the builder can run:
#   docker buildx build --platform linux/amd64,linux/arm64 -t REGISTRY/meshpath:0.1.0 --push .
FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN make build

FROM scratch
COPY --from=build /src/target/bin/ /usr/bin/
ENV PATH=/usr/bin
CMD ["meshpath-agent", "--help"]
