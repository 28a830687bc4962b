"""The four wire protocols. A protocol encodes and decodes; `provider.py` sends."""
