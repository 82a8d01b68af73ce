"""The reader of rxode2's and nlmixr2's models."""
