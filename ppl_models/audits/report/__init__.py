"""A comparison as figures, sentences and one HTML page."""
