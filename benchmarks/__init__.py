"""Speed and accuracy at the published size. `python -m benchmarks --help` lists the parts."""
