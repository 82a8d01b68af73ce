"""Abbreviated code: its syntax, its functions and its rules."""
