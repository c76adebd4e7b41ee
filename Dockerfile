# Any glibc image whose python3 is 3.11 or later and has the venv module.
ARG BASE=python:3.11-slim-bookworm

FROM ${BASE} AS build
# For a mirror or for wheels on disk: --index-url URL, or --no-index --find-links DIR.
ARG PIP_OPTIONS=""
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PYTHONDONTWRITEBYTECODE=1
WORKDIR /src
COPY requirements.txt ./
RUN python3 -m venv /opt/npu-observe \
    && /opt/npu-observe/bin/pip install ${PIP_OPTIONS} --no-compile --no-deps --only-binary :all: -r requirements.txt
COPY pyproject.toml README.md ./
COPY dra dra
COPY npu_observe npu_observe
# Byte code saves each process about 25 MiB, and a read-only container could never write it.
RUN /opt/npu-observe/bin/pip install ${PIP_OPTIONS} --no-compile --no-deps . \
    && /opt/npu-observe/bin/pip check \
    && /opt/npu-observe/bin/pip uninstall --yes pip setuptools \
    && python3 -m compileall -q -j0 --invalidation-mode unchecked-hash /opt/npu-observe/lib

FROM ${BASE}
# Slim images drop the standard library's byte code. The links let libdcmi find its own files in the
# host's root, even if the driver is installed after the pod has started.
RUN python3 -m compileall -q -j0 -x '/(tests?|(site|dist)-packages)/' \
        "$(python3 -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')" \
    && for path in /usr/local/Ascend /usr/local/dcmi /etc/ascend_install.info /etc/hdcBasic.cfg; do \
        ln -s "/host$path" "$path"; \
    done
# libdcmi needs these to make a vNPU or reset a chip, and it cannot create them under a read-only root.
# - vnpu.cfg says not to record vNPUs for the next boot. The library then only reads it.
# - custom_process.cfg lists processes that a reset may kill, and is opened for writing. This empty one
#   is found before the host's read-only one.
# - 310P cards are numbered by what dmidecode says. Running the host's gives the ids of the host's npu-smi.
RUN printf '%s\n' vnpu_config_recover:disable '[vnpu-config start]' '[vnpu-config end]' >/etc/vnpu.cfg \
    && mkdir /host-etc && ln -s /dev/null /host-etc/custom_process.cfg \
    && printf '%s\n' '#!/bin/sh' 'exec chroot /host /usr/sbin/dmidecode "$@"' >/usr/sbin/dmidecode \
    && chmod 755 /usr/sbin/dmidecode
COPY --from=build /opt/npu-observe /opt/npu-observe
ENV PATH=/opt/npu-observe/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
# Tracebacks keep their lines and lose their columns, which saves memory in each process.
ENV PYTHONNODEBUGRANGES=1
EXPOSE 9482
ENTRYPOINT ["npu-observe"]
CMD ["serve"]
