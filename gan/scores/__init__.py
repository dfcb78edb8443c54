"""Feature extractors, and the measures computed from their features."""
