"""Runs the readers of model files on other authors' models, which are kept outside the project."""
