# Two images. Build the tarball first, from the project's root:
#     packaging/tarball
#     docker build -f deploy/kubernetes/Dockerfile --target measure -t vmdiag-measure:0.1.0 build
#     docker build -f deploy/kubernetes/Dockerfile -t vmdiag:0.1.0 build
ARG CUDA_IMAGE=nvidia/cuda:12.6.3-runtime-ubuntu22.04

FROM debian:12-slim AS unpacked
COPY vmdiag-*.tar.gz /
RUN mkdir /opt/vmdiag && tar -xzf /vmdiag-*.tar.gz --strip-components=1 -C /opt/vmdiag

# NVIDIA's runtime image holds CUDA and NCCL. RDMA needs libibverbs and its providers too.
FROM $CUDA_IMAGE AS measure
RUN apt-get update && apt-get install -y --no-install-recommends ibverbs-providers librdmacm1 \
    && rm -rf /var/lib/apt/lists/*
COPY --from=unpacked /opt/vmdiag /opt/vmdiag
ENV PATH=/opt/vmdiag/bin:$PATH
ENTRYPOINT ["vmdiag"]

# The small one is for `watch`, `health` and `storage`, and for adding vmdiag to another image.
FROM debian:12-slim
RUN apt-get update && apt-get install -y --no-install-recommends fio libmicrohttpd12 \
    && rm -rf /var/lib/apt/lists/*
COPY --from=unpacked /opt/vmdiag /opt/vmdiag
ENV PATH=/opt/vmdiag/bin:$PATH
ENTRYPOINT ["vmdiag"]
