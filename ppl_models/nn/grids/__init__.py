"""Neural processes that work on a grid directly."""
