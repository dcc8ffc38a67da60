"""What runs in a pod. Imports nothing: process 1 and the engine workers start from here."""
