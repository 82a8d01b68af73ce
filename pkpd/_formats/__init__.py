"""Readers of other programs' model files, and what they share."""
