"""The program that runs in the user's interpreter, beside their Ultralytics.

It imports nothing else of this project, and keeps to Python 3.8 and PyTorch 2.1.
"""
