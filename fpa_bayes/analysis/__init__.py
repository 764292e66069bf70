"""What is read from fits: forks, importance, contrasts, summaries and scores."""
