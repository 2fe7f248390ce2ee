"""Networks: architectures, checkpoints, and the capture of their feature maps."""
