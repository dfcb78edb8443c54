# One image for GPUs and CPUs: PyTorch's wheels bring their own CUDA libraries, and run without a GPU too.
FROM python:3.11.13-slim-bookworm

# g++ is for train.compile, wget for KubeRay's probes, and the font for captions in other alphabets.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends "g++=4:12.2.*" "wget=1.21.*" "fonts-dejavu-core=2.37-*" \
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
ENV RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0
CMD ["t2igan", "--help"]
