"""The prepared call: one class over any solver that keeps to `contract.py`, and its bridges to libraries."""
