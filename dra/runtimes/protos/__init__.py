"""The parts of containerd's API that we call. dra/kubelet/protos/generate.sh makes the messages."""
