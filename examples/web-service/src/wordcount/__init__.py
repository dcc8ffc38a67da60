"""A web service that counts the words of a text."""
