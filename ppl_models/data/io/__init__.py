"""Reading and writing the files that people have: text, spreadsheets, Parquet and netCDF."""
