"""Where a program runs: compile, load and launch for each kind of device."""
