"""What a study would observe of simulated patients: draws of each endpoint, events, and whole tables."""
