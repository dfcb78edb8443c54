"""PPAN, the perceptual pyramid adversarial network (Gao et al., 2019)."""
