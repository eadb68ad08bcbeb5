"""A study's file, the settings of its variants, their identity, and the record of its trials."""
