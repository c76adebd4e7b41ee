"""Works out which claim uses how much of each chip."""
