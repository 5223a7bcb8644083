"""State that outlives a step, and what watches training."""
