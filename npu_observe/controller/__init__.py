"""The optional controller, which looks after what spans nodes."""
