"""One model over many questions."""
