# The same files as `make image`, for those who build with a container engine.
FROM debian:12-slim AS build
WORKDIR /src
COPY scripts/setup scripts/env.sh scripts/
RUN scripts/setup build
COPY . .
RUN make && scripts/image kerf /kerf.tar --files-only && mkdir /image && tar -xf /kerf.tar -C /image

FROM scratch
COPY --from=build /image /
USER 65532:65532
ENTRYPOINT ["/usr/bin/kerf"]
