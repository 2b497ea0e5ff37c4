# docker build --build-arg FLAVOR=cublas12 -t vox8 .    FLAVOR is cublas12, cublas13 or cpu.
# The CUDA libraries come as wheels, so every flavor has the same base.
FROM python:3.12-slim
ARG FLAVOR=cublas12
WORKDIR /opt/vox8

COPY install.sh requirements*.txt ./
COPY scripts/ scripts/
RUN PIP_NO_CACHE_DIR=1 ./install.sh "$FLAVOR"
COPY run.sh LICENSE NOTICE ./
COPY vox8/ vox8/

RUN useradd --uid 1000 --create-home vox8 && install -d -o vox8 -g vox8 /models /data
USER 1000
ENV HF_HOME=/models TRITON_CACHE_DIR=/models/triton XDG_DATA_HOME=/data VOXCPM_HOST=0.0.0.0
VOLUME /models /data
EXPOSE 8080 10200
ENTRYPOINT ["/opt/vox8/run.sh"]
CMD ["serve"]
