"""Which rollouts to buy next: the one policy that `collect` and `replay` share."""
