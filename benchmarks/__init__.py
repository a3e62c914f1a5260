"""Speed, memory and statistical studies. Run one as ``python -m benchmarks.NAME``."""
