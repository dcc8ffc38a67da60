"""What an image holds, why, and how it differs from another."""
