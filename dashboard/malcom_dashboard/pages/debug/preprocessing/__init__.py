"""Is the input right? The preprocessing, checked against the BatchNorm statistics."""
