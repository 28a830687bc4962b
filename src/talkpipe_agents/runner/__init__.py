"""One item: the runner, the model gate and the tool gate."""
