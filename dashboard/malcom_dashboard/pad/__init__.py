"""The pad: draw or photograph a picture, and watch MALCOM follow. Inspect, a lesson and the file show it."""
