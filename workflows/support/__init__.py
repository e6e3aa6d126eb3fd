"""Code and data that the experiments share. The experiments themselves are the scripts one folder up."""
