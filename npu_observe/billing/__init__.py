"""Reports what the NPUs cost over a period, from the data in Prometheus."""
