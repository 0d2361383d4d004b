"""Decision trees on binned columns, grown and walked by compiled loops, and kept as arrays."""
