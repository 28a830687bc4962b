"""The talkpipe segments."""
