"""The pictures of why a variant differs: crops, heat maps and disputed labels."""
