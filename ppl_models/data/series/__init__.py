"""Series: long tables of points, each placed by one or two coordinates."""
