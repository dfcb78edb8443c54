"""A model in a form that runs without t2igan or PyTorch."""
