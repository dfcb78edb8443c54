"""Our own model: one modulated generator, judged through frozen pretrained networks."""
