"""One I/O-free codec per wire format, one transport, and presets as data."""
