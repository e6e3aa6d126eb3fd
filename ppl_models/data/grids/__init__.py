"""Gridded data: netCDF files, stations on a grid, and the windows that a process trains on."""
