# One image for GPUs and CPUs: PyTorch's wheels bring their own CUDA libraries, and run without a GPU too.
FROM python:3.14.8-slim-bookworm

# g++ is for train.compile, wget for KubeRay's probes, and the fonts for captions in other scripts.
# Without the RDMA libraries, NCCL falls back to TCP.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends "g++=4:12.2.*" "wget=1.21.*" "fonts-dejavu-core=2.37-*" \
        "fonts-noto-core=20201225-*" "fonts-noto-cjk=1:20220127*" \
        "libibverbs1=44.*" "ibverbs-providers=44.*" "librdmacm1=44.*" \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 1000 t2igan \
    && install --directory --owner t2igan /data /var/lib/t2igan/targets /home/t2igan/.cache

WORKDIR /src
COPY deploy/requirements.txt .
RUN pip install --no-cache-dir --requirement requirements.txt
COPY . .
RUN pip install --no-cache-dir --no-deps .

USER 1000
WORKDIR /data
# At Ray's own niceness, any other busy program starves training. GKE mounts the driver in /usr/local/nvidia.
ENV RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0 RAY_worker_niceness=0 LD_LIBRARY_PATH=/usr/local/nvidia/lib64
CMD ["t2igan", "--help"]
