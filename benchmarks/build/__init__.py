"""Building and shipping an image: podbake against a plain and a tuned Dockerfile."""
