"""Having a scorer checked: which rollouts, what the labeller is shown, and a stronger judge."""
