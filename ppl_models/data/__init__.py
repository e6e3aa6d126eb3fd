"""Tables: reading, checking, encoding and scaling; generated data sets."""
