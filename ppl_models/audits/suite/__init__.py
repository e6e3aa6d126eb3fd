"""Reference posteriors that come with the package, and scoring methods on them."""
