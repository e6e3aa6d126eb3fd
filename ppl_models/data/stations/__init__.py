"""Networks of stations, from which maps are made with no gridded truth to learn from."""
