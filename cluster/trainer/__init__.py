"""The one training loop. It needs a process group and a run directory, and no Ray."""
