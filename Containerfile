# The same files and settings as `make image` gives, for a container engine:
#   docker build --file Containerfile --tag registry.example/kubedial:0.1.0 .
ARG BUILDER=python:3.13-slim

FROM ${BUILDER} AS build
WORKDIR /src
COPY . .
RUN python3 -m pip install --no-cache-dir --constraint constraints.txt . hatchling py-rattler
RUN python3 -m bundling root /image

FROM scratch
COPY --from=build /image /
USER 65532:65532
ENV PATH=/opt/kubedial/libexec:/opt/kubedial/bin:/usr/sbin:/usr/bin:/sbin:/bin
ENTRYPOINT ["kubedial"]
LABEL org.opencontainers.image.title="kubedial"
LABEL org.opencontainers.image.description="Change kubelet configuration on live nodes safely, and see where every value came from."
LABEL org.opencontainers.image.version="0.1.0"
LABEL org.opencontainers.image.licenses="Apache-2.0"
