"""Generated and public data sets."""
