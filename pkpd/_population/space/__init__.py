"""What a population fit estimates, and what the model's graph shows of each parameter."""
