"""Code that runs inside the engines' venvs, where podbake's dependencies are not installed."""
