"""Estimation of a population's parameters and variances."""
