"""What the NPUs cost over a period, from Prometheus."""
