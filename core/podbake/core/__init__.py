"""What every part needs: errors, files, text, progress, the cache, the platform and SQLite."""
