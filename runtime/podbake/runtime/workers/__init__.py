"""Code that runs inside the engines' venvs: it imports the standard library and its engine only."""
