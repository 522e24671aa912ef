"""Faults done to a cluster of real processes, while loadgen checks every record."""
