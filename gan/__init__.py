"""Models and maths in plain PyTorch. Config modules import no torch, so that mistakes are reported at once."""
