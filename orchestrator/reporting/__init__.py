"""A study's findings as a page, tables and files. Nothing here imports PyTorch, Ray or MLflow."""
