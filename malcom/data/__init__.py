"""Images: reading them in the formats people have, and bringing them to the size of a network."""
