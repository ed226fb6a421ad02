"""Each kind of input becomes a `Layer` of keys, values and origins."""
