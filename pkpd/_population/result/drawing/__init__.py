"""The figures and the report of a population fit. Importing any of them loads plotly."""
