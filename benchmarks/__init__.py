"""Speed and memory, beside other agent libraries. See README.md in this folder."""
