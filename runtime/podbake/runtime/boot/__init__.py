"""The image's entrypoint. It imports only the standard library until the server starts."""
