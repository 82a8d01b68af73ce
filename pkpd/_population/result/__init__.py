"""What is done with a population fit: its tables, residuals, plots, bootstrap, comparison and file."""
