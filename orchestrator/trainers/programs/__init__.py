"""Trainers that run the user's own program in a child process, from a snapshot of its code."""
