"""The exact sampler behind `auto`: MCMC with the network's last layer integrated out."""
