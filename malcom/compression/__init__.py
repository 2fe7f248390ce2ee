"""From a feature map to LZW lengths: scan, quantize, compress, compare."""
