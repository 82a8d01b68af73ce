"""Writes a model as Python source."""
