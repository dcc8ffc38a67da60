"""The pod's web console: static files that call the API with the user's token."""
