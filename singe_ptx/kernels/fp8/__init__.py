"""Dense products of f8e4m3 matrices with scales, and the quantising of their inputs."""
