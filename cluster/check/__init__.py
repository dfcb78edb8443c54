"""`t2igan check`: a few steps on the real workers, and what they say about the whole run. Imports no Ray."""
