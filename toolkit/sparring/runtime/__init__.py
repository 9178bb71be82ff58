"""Where and how code runs: seeds, devices, precision and processes."""
