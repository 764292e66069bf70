"""The models of the curve: equations, priors and samplers."""
