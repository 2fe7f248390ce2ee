"""Detection methods, one a file. Each turns a feature table into scores, and knows nothing of networks."""
