"""Layer health: dead and duplicate channels, and those that tell OOD images apart."""
