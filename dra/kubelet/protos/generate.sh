#!/usr/bin/env bash
# Regenerates the messages of every .proto file under dra/. An old compiler's output loads on every
# protobuf runtime that we support; it pins an old runtime, hence its own environment.
set -euo pipefail
cd "$(dirname "$0")/../../.."
if [ ! -x .protoc/bin/python ]; then
  python3 -m venv .protoc
  .protoc/bin/pip install --quiet grpcio-tools==1.76.0
fi
find dra -name '*.proto' -print0 | xargs -0 .protoc/bin/python -m grpc_tools.protoc -I. --python_out=. --pyi_out=.
