"""The chain: one feature map, from the picture to its tNCD."""
