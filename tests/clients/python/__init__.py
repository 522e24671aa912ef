"""Member programs on the Python clients. `groups/__init__.py` says what they do."""
