"""From the answers in the form to a checked and fitted pair. Nothing here draws."""
